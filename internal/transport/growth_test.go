package transport

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyOpenConnectionsSlowTheNextOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := limitGrowth(func(_ context.Context, _, address string) (net.Conn, error) {
			if address == "refused" {
				return nil, io.EOF
			}
			conn, _ := net.Pipe()
			return conn, nil
		})
		start := time.Now()
		for range 1000 {
			_, err := dial(t.Context(), "tcp", "refused")
			require.Equal(t, io.EOF, err)
			conn, err := dial(t.Context(), "tcp", "closed twice")
			require.NoError(t, err)
			_ = conn.Close()
			_ = conn.Close()
		}
		assert.Zero(t, time.Since(start))

		for range 612 {
			_, err := dial(t.Context(), "tcp", "kept open")
			require.NoError(t, err)
		}
		assert.Equal(t, 100*time.Millisecond, time.Since(start))
	})
}
