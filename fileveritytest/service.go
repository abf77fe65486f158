package fileveritytest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"
)

// service is the state behind the endpoints.
type service struct {
	lastID         int
	analyses       map[string]*analysis
	statuses       []string
	duration       time.Duration
	textResult     []byte
	analysisResult map[string]json.RawMessage
}

type analysis struct {
	owner           account
	id, model, file string
	statuses        []string // the present one, then those to come
	result          map[string]json.RawMessage
	// Unless step is 0, the next status comes at due, and each further one a step later.
	due  time.Time
	step time.Duration
}

func newService() service {
	return service{
		analyses:       map[string]*analysis{},
		statuses:       []string{"queued", "processing", "completed"},
		analysisResult: map[string]json.RawMessage{"sample": json.RawMessage("true")},
	}
}

// SetTextResult sets the body with which texts are answered from now on. The default has the verdict "sample".
func (s *Server) SetTextResult(body string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.service.textResult = []byte(body)
}

// SetAnalysisResult takes a JSON object whose fields analyses created from now on gain when they complete.
// The default is {"sample":true}. It panics if fields is not an object.
func (s *Server) SetAnalysisResult(fields string) {
	var result map[string]json.RawMessage
	if err := json.Unmarshal([]byte(fields), &result); err != nil {
		panic("fileveritytest: SetAnalysisResult needs a JSON object: " + err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.service.analysisResult = result
}

// SetStatuses sets the statuses of analyses created from now on. One starts at the first, moves on with each GET,
// and stays at the last. The default is "queued", "processing", "completed"; end with "failed" to make them fail.
func (s *Server) SetStatuses(first string, rest ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.service.statuses = append([]string{first}, rest...)
}

// SetAnalysisDuration makes analyses created from now on take d by the server's clock, however often they are polled.
// They pass through their statuses at even steps, and reach the last after d. With 0, they move on with each GET.
func (s *Server) SetAnalysisDuration(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.service.duration = d
}

// SetStatus moves an analysis to status, where it stays. It panics if there is none with that id.
func (s *Server) SetStatus(id, status string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.service.analyses[id]
	if a == nil {
		panic(fmt.Sprintf("fileveritytest: there is no analysis %q", id))
	}
	a.statuses = []string{status}
}

func (s *service) newID(kind string) string {
	s.lastID++
	return fmt.Sprintf("%s_%06d", kind, s.lastID)
}

// textFields reads a body's top-level strings by their exact names, which a struct would not insist on.
func textFields(body []byte) func(name string) string {
	var fields object
	_ = json.Unmarshal(body, &fields) // what is not an object has no fields
	return func(name string) string {
		text, _ := fields[name].(string)
		return text
	}
}

func (s *service) detectText(j job) (reply, string) {
	text := textFields(j.body.raw)("text")
	if text == "" {
		return errorReply(http.StatusBadRequest, "", `send a JSON object with "text"`), ""
	}
	if s.textResult != nil {
		return reply{status: http.StatusOK, body: s.textResult}, ""
	}
	return jsonReply(http.StatusOK, object{
		"verdict": "sample", "ai_fraction": 0.5,
		"segments": []object{{"start": 0, "end": utf8.RuneCountInString(text), "score": 0.5}},
	}), ""
}

func (s *service) storeFile(j job) (reply, string) {
	if j.body.upload == nil {
		return errorReply(http.StatusBadRequest, "", "send a multipart form with a file"), ""
	}
	id := s.newID("file")
	return jsonReply(http.StatusCreated, object{"id": id}), id
}

// createAnalysis takes any file id, so that a test need not upload first.
func (s *service) createAnalysis(j job) (reply, string) {
	field := textFields(j.body.raw)
	a := &analysis{owner: j.account, model: field("model"), file: field("file"), statuses: s.statuses, result: s.analysisResult}
	if a.model == "" || a.file == "" {
		return errorReply(http.StatusBadRequest, "", `send a JSON object with "model" and "file"`), ""
	}
	a.step = s.duration / time.Duration(max(len(a.statuses)-1, 1))
	a.due = j.now.Add(a.step)
	a.id = s.newID("analysis")
	s.analyses[a.id] = a
	return a.reply(http.StatusCreated), a.id
}

func (s *service) getAnalysis(j job) (reply, string) {
	return s.change(j, func(a *analysis) {
		if a.step == 0 && len(a.statuses) > 1 {
			a.statuses = a.statuses[1:]
		}
	})
}

func (s *service) cancelAnalysis(j job) (reply, string) {
	return s.change(j, func(a *analysis) {
		if !a.completed() && !slices.Contains([]string{"failed", "cancelled"}, a.statuses[0]) {
			a.statuses = []string{"canceled"}
		}
	})
}

func (s *service) change(j job, apply func(*analysis)) (reply, string) {
	a := s.analyses[j.id]
	if a == nil || a.owner != j.account {
		return errorReply(http.StatusNotFound, "", "there is no such analysis"), ""
	}
	for a.step > 0 && len(a.statuses) > 1 && !j.now.Before(a.due) {
		a.statuses, a.due = a.statuses[1:], a.due.Add(a.step)
	}
	apply(a)
	return a.reply(http.StatusOK), a.id
}

func (a *analysis) completed() bool {
	return a.statuses[0] == "completed" || a.statuses[0] == "succeeded"
}

func (a *analysis) reply(status int) reply {
	fields := object{"id": a.id, "status": a.statuses[0], "model": a.model, "file": a.file}
	if a.completed() {
		for name, value := range a.result {
			fields[name] = value
		}
	}
	return jsonReply(status, fields)
}
