//go:build unix

package integration

import (
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	"github.com/stretchr/testify/require"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/integration/internal/crowd"
	"github.com/fileverity/fileverity-go/internal/rig"
	"github.com/fileverity/fileverity-go/sqljournal"
)

// The drivers of PostgreSQL, as connect knows them.
const (
	viaPgx     = "pgx"
	viaPgxpool = "pgxpool"
	viaPq      = "postgres"
)

var postgresDrivers = []string{viaPgx, viaPgxpool, viaPq}

func connect(t *testing.T, driver, url string) *sql.DB {
	if driver != viaPgxpool {
		return crowd.Open(t, driver, url)
	}
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	db := stdlib.OpenDBFromPool(pool)
	t.Cleanup(func() {
		_ = db.Close()
		go pool.Close() // it waits 15 s for a silent connection
	})
	return db
}

func journalIn(t *testing.T, db *sql.DB) *sqljournal.Journal {
	journal, err := sqljournal.Postgres(t.Context(), db)
	require.NoError(t, err)
	return journal
}

func startRelay(t *testing.T, server string, roundTrip time.Duration) *rig.Relay {
	return rig.Started(t, func() (*rig.Relay, error) { return rig.StartRelay(server, roundTrip) })
}

var lastDatabase atomic.Int64

// newDatabase creates one with those settings, and returns its URL by way of that address.
func newDatabase(t *testing.T, postgres *rig.Postgres, address string, settings ...string) string {
	admin, name := connect(t, viaPgx, postgres.URL), fmt.Sprint("db", lastDatabase.Add(1))
	execute(t, admin, "CREATE DATABASE "+name)
	for _, setting := range settings {
		execute(t, admin, "ALTER DATABASE "+name+" SET "+setting)
	}
	return strings.Replace(rig.PostgresURL(address), "/postgres?", "/"+name+"?", 1)
}

func TestTheMatrixOfPostgreSQL(t *testing.T) {
	postgres := rig.Started(t, rig.StartPostgres)
	for _, setUp := range []struct {
		name, driver, parameters string
		pooled                   bool
	}{
		{name: "pgx", driver: viaPgx},
		{name: "pgxpool", driver: viaPgxpool},
		{name: "pq", driver: viaPq},
		{name: "pgx and PgBouncer", driver: viaPgx, pooled: true, parameters: "&default_query_exec_mode=exec"},
		{name: "pq and PgBouncer", driver: viaPq, pooled: true, parameters: "&binary_parameters=yes"},
	} {
		for _, isolation := range []string{"read committed", "repeatable read", "serializable"} {
			t.Run(setUp.name+"/"+isolation, func(t *testing.T) {
				address := postgres.Address
				if setUp.pooled {
					address = rig.Started(t, postgres.StartPgBouncer).Address
				}
				url := newDatabase(t, postgres, address, "default_transaction_isolation = '"+isolation+"'", "TimeZone = 'Asia/Kathmandu'")
				crowd.Check(t, func() fileverity.Journal { return journalIn(t, connect(t, setUp.driver, url+setUp.parameters)) })
			})
		}
	}
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		t.Run("a German DateStyle/"+mode, func(t *testing.T) {
			url := newDatabase(t, postgres, postgres.Address, "DateStyle = 'German, DMY'") + "&default_query_exec_mode=" + mode
			crowd.Check(t, func() fileverity.Journal { return journalIn(t, connect(t, viaPgx, url)) })
		})
	}
	t.Run("serializable, at a distance", func(t *testing.T) {
		url := newDatabase(t, postgres, startRelay(t, postgres.Address, 4*time.Millisecond).Address, "default_transaction_isolation = serializable")
		crowd.Check(t, func() fileverity.Journal { return journalIn(t, connect(t, viaPgx, url)) })
	})
}

// The third driver is in the folder ncruces.
func TestTheMatrixOfSQLite(t *testing.T) {
	t.Run("modernc", func(t *testing.T) { crowd.CheckSQLite(t, "sqlite") })
	t.Run("mattn", func(t *testing.T) { crowd.CheckSQLite(t, "sqlite3") })
}
