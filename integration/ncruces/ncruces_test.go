// This driver and mattn's both register as "sqlite3", so one program cannot have both.
package ncruces

import (
	"testing"

	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/fileverity/fileverity-go/integration/internal/crowd"
)

func TestTheMatrixOfSQLite(t *testing.T) { crowd.CheckSQLite(t, "sqlite3") }
