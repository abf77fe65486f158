package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"os"
	"regexp"
	"strings"
)

// A spreadsheet takes a cell that starts like this as a formula. Where its separator is a semicolon, a cell starts after one too.
var formulaStart = regexp.MustCompile(`(^|;)(\s*[=+\-@＝＋－＠]|[\t\r])`)

func asText(cell string) string {
	return formulaStart.ReplaceAllString(strings.ToValidUTF8(cell, "\ufffd"), "$1'$2")
}

// writeCSV has one row for each file that is there now. Excel reads UTF-8 only after a byte order mark.
func writeCSV(path string, files []*file) error {
	out := bytes.NewBuffer(bytes.Clone(byteOrderMark))
	rows := [][]string{{"path", "state", "verdict", "ai_fraction", "analysis_id", "note"}}
	for _, f := range files {
		state, r := cmp.Or(string(f.state), "left"), cmp.Or(f.result, &result{})
		if f.skipped != "" {
			state = "skipped"
		}
		if !f.gone {
			rows = append(rows, []string{asText(f.path), state, asText(r.Verdict), r.AIFraction.String(), asText(r.analysisID), asText(f.skipped + f.message)})
		}
	}
	w := csv.NewWriter(out)
	w.UseCRLF = true
	if err := w.WriteAll(rows); err != nil {
		return err
	}
	return os.WriteFile(path, out.Bytes(), 0o600)
}
