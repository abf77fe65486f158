package fileveritytest

import (
	"crypto/sha256"
	"net/http"
	"time"
	"unicode/utf8"
)

const keyLifetime = 24 * time.Hour

type scopedKey struct {
	account account
	route   string
	key     string
}

type keyRecord struct {
	firstUsed   time.Time
	id          string // from the path, which is as much a part of the request as the body
	fingerprint [sha256.Size]byte
	stored      *reply // nil while the first request runs
}

func validKey(key string) bool { return key != "" && utf8.RuneCountInString(key) <= 255 }

// once does the job's work, after delay, unless its key says otherwise.
func (s *Server) once(j job, delay time.Duration, work endpoint) reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	scoped := scopedKey{account: j.account, route: j.route, key: j.key}
	if earlier := s.keys[scoped]; earlier != nil && s.now().Sub(earlier.firstUsed) < keyLifetime {
		return earlier.answerTo(j)
	}
	record := &keyRecord{firstUsed: s.now(), id: j.id, fingerprint: j.body.fingerprint}
	if j.key != "" {
		s.keys[scoped] = record
	}
	if delay > 0 {
		s.mu.Unlock()
		s.sleep(delay)
		s.mu.Lock()
	}

	j.now = s.now()
	answer, id := work(&s.service, j)
	if answer.status >= http.StatusBadRequest {
		delete(s.keys, scoped)
		return answer
	}
	record.stored = &answer
	if j.route != analysisRoute {
		s.runs = append(s.runs, Run{Route: j.route, IdempotencyKey: j.key, ID: id, Workspace: j.account.workspace, Live: j.account.live})
	}
	return answer
}

func (k *keyRecord) answerTo(j job) reply {
	switch {
	case k.id != j.id || k.fingerprint != j.body.fingerprint:
		return errorReply(http.StatusConflict, "idempotency_mismatch", "this key was used with another body")
	case k.stored == nil:
		return errorReply(http.StatusConflict, "idempotency_in_progress", "the first request with this key is still running")
	}
	replay := *k.stored
	replay.replayed = true
	return replay
}
