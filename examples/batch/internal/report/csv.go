package report

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"os"
	"regexp"
	"strings"

	"github.com/fileverity/fileverity-go/examples/batch/internal/check"
	"github.com/fileverity/fileverity-go/examples/batch/internal/results"
)

// A spreadsheet takes a cell that starts like this as a formula. Where its separator is a semicolon, a cell starts after one too.
var formulaStart = regexp.MustCompile(`(^|;)(\s*[=+\-@＝＋－＠]|[\t\r])`)

func asText(cell string) string {
	return formulaStart.ReplaceAllString(strings.ToValidUTF8(cell, "\ufffd"), "$1'$2")
}

// WriteCSV writes one row for each file that is there now.
func WriteCSV(path string, plan *check.Plan, stored *results.File) error {
	sheet := bytes.NewBufferString("\ufeff") // Excel reads UTF-8 only after a byte order mark
	rows := csv.NewWriter(sheet)
	rows.UseCRLF = true
	_ = rows.Write([]string{"path", "state", "verdict", "ai_fraction", "analysis_id", "note"}) // a buffer cannot fail
	for _, f := range plan.Files {
		if f.Gone {
			continue
		}
		row, err := rowOf(f, stored)
		if err != nil {
			return err
		}
		_ = rows.Write(row)
	}
	rows.Flush()
	return os.WriteFile(path, sheet.Bytes(), 0o600)
}

func rowOf(f *check.File, stored *results.File) ([]string, error) {
	if f.State == results.Done {
		line, err := stored.Read(stored.History(f.Path).Last)
		findings := line.Findings()
		return []string{asText(f.Path), string(f.State), asText(findings.Verdict), findings.AIFraction.String(), asText(line.AnalysisID), ""}, err
	}
	state := cmp.Or(string(f.State), "left")
	note := ""
	if f.Skipped != "" {
		state = "skipped"
		note = string(f.Skipped)
	} else if f.State != "" {
		note = f.Problem.Error()
	}
	return []string{asText(f.Path), state, "", "", "", asText(note)}, nil
}
