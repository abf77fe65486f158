package fileveritytest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
)

// object is a JSON object. The server shares no wire type with the client, so that neither hides the other's mistake.
type object map[string]any

type reply struct {
	status      int
	body        []byte
	contentType string // JSON if empty
	retryAfter  string
	replayed    bool
}

func jsonReply(status int, fields object) reply {
	body, err := json.Marshal(fields)
	if err != nil {
		panic(err)
	}
	return reply{status: status, body: body}
}

// errorReply makes a code of the status's name unless it is given one.
func errorReply(status int, code, message string) reply {
	if code == "" && status == http.StatusInternalServerError {
		code = "internal_error"
	}
	code = cmp.Or(code, strings.ReplaceAll(strings.ToLower(http.StatusText(status)), " ", "_"))
	return jsonReply(status, object{"error": object{"code": code, "message": message}})
}

// write declares the whole body and sends n bytes of it.
func (r reply) write(w http.ResponseWriter, n int) {
	header := w.Header()
	header.Set("Content-Type", cmp.Or(r.contentType, "application/json"))
	header.Set("Content-Length", strconv.Itoa(len(r.body)))
	if r.retryAfter != "" {
		header.Set("Retry-After", r.retryAfter)
	}
	if r.replayed {
		header.Set("Idempotent-Replayed", "true")
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body[:n]) // the client may be gone
}
