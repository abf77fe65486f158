package fileveritytest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func TestALostAnswerIsNotPaidForAgainTwoDaysLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := fileveritytest.NewServer(fileveritytest.WithInMemory())
		defer srv.Close()
		client := srv.Client(fileverity.WithJournal(fileveritytest.NewJournal()), fileverity.WithRetrySchedule())
		essay := fileverity.DetectTextParams{Text: "Hello."}

		srv.Inject(fileveritytest.DropAfter())
		_, err := client.DetectText(t.Context(), essay, fileverity.WithIntent("essay", "7"))
		require.Error(t, err)
		time.Sleep(48 * time.Hour)
		_, err = client.DetectText(t.Context(), essay, fileverity.WithIntent("essay", "7"))
		require.ErrorIs(t, err, fileverity.ErrKeyExpired)
		require.Len(t, srv.Charges(), 1)
	})
}
