package model_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fileverity/fileverity-go"
	. "github.com/fileverity/fileverity-go/internal/apitest"
)

type callKind int

const (
	detectText callKind = iota
	detectUnreadable
	createAnalysis
	do
	submitFile
	analyzeFile
	kinds
)

// unreadable is in the results of detectUnreadable, which are paid for but do not decode.
const unreadable = `"ai_fraction":null`

// ask makes the intent's call, and returns whether its result, if there is one, is that of the variant.
func (m *model) ask(client *fileverity.Client, intent *modelIntent, variant int) (right bool, _ error) {
	ctx, named, content := m.T.Context(), fileverity.WithIntent(intent.name), strings.Repeat("x", 1+variant)
	switch intent.kind {
	case detectText, detectUnreadable:
		detection, err := client.DetectText(ctx, fileverity.DetectTextParams{Text: content}, named)
		return err != nil || detection.Segments[0].End == len(content), err
	case createAnalysis:
		analysis, err := client.CreateAnalysis(ctx, fileverity.CreateAnalysisParams{Model: "m", File: content}, named)
		return err != nil || analysis.File == content, err
	case do:
		response, err := client.Do(ctx, "POST", "/analyses", map[string]string{"model": "m", "file": content}, nil, named)
		return err != nil || bytes.Contains(response.Body, []byte(strconv.Quote(content))), err
	}
	submit := client.SubmitFile
	if intent.kind == analyzeFile {
		submit = client.AnalyzeFile
	}
	analysis, err := submit(ctx, fileverity.SubmitFileParams{Upload: From(fileverity.FromBytes("a", []byte(content))), Model: "m"}, named)
	return err != nil || m.contentHash(analysis.File) == HashOf([]byte(content)), err
}

func (m *model) contentHash(fileID string) string {
	var key string
	for _, run := range m.Runs() {
		if run.ID == fileID {
			key = run.IdempotencyKey
		}
	}
	for _, r := range m.Requests() {
		if r.IdempotencyKey == key && r.Upload != nil {
			return r.Upload.SHA256
		}
	}
	return ""
}

// modelCall is one process making one call. It may die between any two steps, and then neither writes nor sends.
// The model's lock guards its fields.
type modelCall struct {
	*model
	intent   *modelIntent
	chance   *rand.Rand
	requests int
	dead     bool
	troubled bool // it died, slept for hours, or met a journal that failed
}

func (m *model) newCall(intent *modelIntent) *modelCall {
	return &modelCall{model: m, intent: intent, chance: rand.New(rand.NewPCG(m.random.Uint64(), 0))}
}

func (c *modelCall) run(variant int) (right bool, _ error) {
	client := c.Client(
		fileverity.WithJournal(Swapping{Journal: c.Journal, Instead: c.swap}), Intercept(c.send),
		fileverity.WithRetrySchedule(time.Second), fileverity.WithMaxRetryAfter(5*time.Second))
	defer client.CloseIdleConnections()
	return c.ask(client, c.intent, variant)
}

// meetsTrouble is true with that probability.
func (c *modelCall) meetsTrouble(probability float64) (meets bool) {
	c.note(func() {
		meets = c.chance.Float64() < probability
		if meets {
			c.troubled, c.intent.clean = true, false
		}
	})
	return meets
}

func (c *modelCall) draw(n int64) (drawn int64) {
	c.note(func() { drawn = c.chance.Int64N(n) })
	return drawn
}

// survives is called between steps. It lets other callers in, and now and then stops this one for hours or for good.
func (c *modelCall) survives() (alive bool) {
	longestPause := 3 * time.Millisecond
	if c.meetsTrouble(0.005) {
		longestPause = 30 * time.Hour
	}
	dies := c.meetsTrouble(0.02)
	c.note(func() {
		c.dead = c.dead || dies
		alive = !c.dead
	})
	if alive {
		time.Sleep(time.Duration(c.draw(int64(longestPause))))
	}
	return alive
}

func (c *modelCall) swap(ctx context.Context, old int64, entry fileverity.JournalEntry) (fileverity.JournalEntry, error) {
	if !c.survives() || c.meetsTrouble(0.03) {
		return fileverity.JournalEntry{}, ErrDown
	}
	stored, err := c.Journal.Swap(ctx, old, entry)
	if !c.survives() || c.meetsTrouble(0.03) {
		return fileverity.JournalEntry{}, ErrDown
	}
	return stored, err
}

// reply is an answer that a gateway can change.
type reply struct {
	status int
	body   string
}

// gatewayReplies take the place of a paid result. Each looks like something that the service might say.
var gatewayReplies = []reply{
	{504, `{"error":"timeout"}`}, {502, `{"code":"ETIMEDOUT"}`}, {504, `{"error":{"code":"service_unavailable"}}`},
	{500, `{"code":"upstream_failed"}`}, {200, ""}, {200, `{"error":{"code":"service_unavailable"}}`},
}

func (c *modelCall) send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	if !c.survives() {
		return nil, io.EOF
	}
	resp, err := next.RoundTrip(req)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(resp.Body)
		_ = resp.Body.Close()
	}
	proven := err == nil && resp.StatusCode >= 400 && resp.StatusCode != 502 && !bytes.Contains(body, []byte("idempotency_"))
	c.note(func() {
		c.requests++
		c.intent.clean = c.intent.clean && (proven || strings.HasSuffix(req.URL.Path, "/files"))
	})
	if !c.survives() || err != nil {
		return nil, io.EOF
	}

	answer, header := reply{resp.StatusCode, string(body)}, resp.Header
	if c.intent.kind == detectUnreadable {
		answer.body = strings.Replace(answer.body, `"ai_fraction":0.5`, unreadable, 1)
	}
	if answer.status < 300 && c.draw(5) == 0 {
		answer, header = gatewayReplies[c.draw(int64(len(gatewayReplies)))], http.Header{}
	}
	if c.undone.reply != nil {
		answer = c.undone.reply(answer)
	}
	return &http.Response{StatusCode: answer.status, Header: header, Body: io.NopCloser(strings.NewReader(answer.body))}, nil
}
