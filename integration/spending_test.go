//go:build unix

package integration

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	fvt "github.com/fileverity/fileverity-go/fileveritytest"
)

// spendingQuery is the manual's query, for the month of that time.
func spendingQuery(t *testing.T, in time.Time) string {
	manual, err := os.ReadFile("../docs/observability.md")
	require.NoError(t, err)
	query := regexp.MustCompile("(?s)```sql\n(.*?)```").FindSubmatch(manual)[1]
	month := time.Date(in.UTC().Year(), in.UTC().Month(), 1, 0, 0, 0, 0, time.UTC)
	return strings.NewReplacer("2027-01", month.Format("2006-01"), "2027-02", month.AddDate(0, 1, 0).Format("2006-01")).Replace(string(query))
}

func TestTheManualsQueryCountsAMonthsChecks(t *testing.T) {
	onBothStores(t, func(t *testing.T, source string) {
		db, journal := mustOpen(t, source)
		srv, ctx, named := newServer(t), t.Context(), fileverity.WithIntent
		live := srv.Client(fileverity.WithJournal(journal), fileverity.WithRetrySchedule(), fileverity.WithAPIKey("fv_live_acme"))
		create := func(opts ...fileverity.CallOption) error { return errorOf(live.CreateAnalysis(ctx, photo, opts...)) }
		spent := func(in time.Time) (checks int) {
			require.NoError(t, db.QueryRowContext(ctx, spendingQuery(t, in)).Scan(&checks))
			return checks
		}
		start := time.Now()
		earlier := start.AddDate(0, 0, -100)
		assert.Zero(t, spent(start))

		analysis, err := live.AnalyzeFile(ctx, fileWith("dent"), named("finished"))
		require.NoError(t, err)
		require.NoError(t, errorOf(live.DetectText(ctx, fileverity.DetectTextParams{Text: "essay"}, named("text"))))
		require.NoError(t, create(named("erased")))
		srv.Inject(fvt.DropAfter(), fvt.Status(503), fvt.Status(503))
		for _, name := range []string{"in doubt", "open", "open and erased"} {
			require.Error(t, create(named(name)))
		}
		for _, name := range []string{"released", "released and erased"} {
			require.ErrorIs(t, create(named(name), fileverity.WithIdempotencyKey(name), fileverity.WithKeyFirstUsed(earlier)), fileverity.ErrKeyExpired)
			require.NoError(t, live.ReleaseIntent(ctx, name))
			require.NoError(t, create(named(name)))
		}
		for _, name := range []string{"erased", "open and erased", "released and erased", "never used"} {
			require.NoError(t, live.EraseIntent(ctx, name))
		}
		require.NoError(t, errorOf(live.CancelAnalysis(ctx, analysis.ID, named("cancel"))))
		require.NoError(t, errorOf(live.UploadFile(ctx, fileWith("dent").Upload, named("upload"))))
		charges := len(srv.Charges())
		require.NoError(t, errorOf(srv.Client(fileverity.WithJournal(journal)).CreateAnalysis(ctx, photo, named("with a test key"))))

		counted := spent(start)
		if now := time.Now(); now.UTC().Month() != start.UTC().Month() {
			counted += spent(now)
		}
		assert.Equal(t, 6, charges)
		assert.Equal(t, charges, counted)
		assert.Equal(t, 2, spent(earlier), "a released send counts in its own month")
	})
}
