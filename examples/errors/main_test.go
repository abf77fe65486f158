package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fileverity/fileverity-go"
	"github.com/fileverity/fileverity-go/fileveritytest"
)

func TestEachFailureGetsItsNextStep(t *testing.T) {
	srv := fileveritytest.NewServer()
	defer srv.Close()
	for step, fault := range map[string]fileveritytest.Fault{
		"again with -key fvgo-": fileveritytest.DropAfter(),
		"another text":          fileveritytest.Respond(409, `{"code":"idempotency_mismatch"}`),
		"was not billed":        fileveritytest.Status(401),
		"The check ran":         fileveritytest.Respond(200, "{}"),
		"may have run":          fileveritytest.Status(501),
	} {
		srv.Inject(fault)
		_, err := srv.Client(fileverity.WithRetrySchedule()).DetectText(t.Context(), fileverity.DetectTextParams{Text: "a"})
		assert.Contains(t, nextStep(err), step)
	}
}
