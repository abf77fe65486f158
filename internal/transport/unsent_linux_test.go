package transport_test

import (
	"context"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

// Left to itself, Linux queues up to 4 MiB for each connection.
func TestAnUploadRunsLittleAheadOfTheServer(t *testing.T) {
	t.Parallel()
	gaveUp, release := context.WithCancel(t.Context())
	defer release()
	client := HandlerClient(t, func(http.ResponseWriter, *http.Request) { <-gaveUp.Done() })

	var sent atomic.Int64
	upload := From(fileverity.FromBytes("a", make([]byte, 16<<20)))
	upload.Progress = func(done, _ int64) { sent.Store(done) }
	_, err := client.UploadFile(t.Context(), upload, fileverity.WithRetrySchedule(), fileverity.WithAttemptTimeout(time.Second))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Positive(t, sent.Load())
	assert.Less(t, sent.Load(), int64(1<<20))
}
