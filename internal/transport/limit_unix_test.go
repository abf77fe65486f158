//go:build unix

package transport_test

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/fileverity/fileverity-go/internal/apitest"
)

// Not parallel, since it lowers a limit of the whole process.
func TestThePoolLeavesHalfOfTheDescriptors(t *testing.T) {
	var original syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &original))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: original.Max}))
	t.Cleanup(func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &original)) })

	var bound int
	NewClient(t, "https://fileverity.invalid", Tuned(func(t *http.Transport) { bound = t.MaxConnsPerHost }))
	assert.Equal(t, 512, bound)
}
