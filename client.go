package fileverity

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fileverity/fileverity-go/internal/idemkey"
	"github.com/fileverity/fileverity-go/internal/intent"
	"github.com/fileverity/fileverity-go/internal/throttle"
	"github.com/fileverity/fileverity-go/internal/transport"
	"github.com/fileverity/fileverity-go/internal/wire"
)

// Client calls the Fileverity API. It is safe for concurrent use. Make one and share it,
// so that all calls share its connections and its view of the rate limit.
type Client struct {
	config
	apiKey  wire.APIKey
	baseURL *url.URL
	account string // stands for the base URL and the API key in the throttle
	sender  *transport.Sender
	shared  *shared
}

// shared is what a client has in common with those that [Client.With] makes of it.
type shared struct {
	throttle *throttle.Throttle
	waits    atomic.Int64 // calls of WaitForAnalysis under way
}

// NewClient returns a client for the API key in FILEVERITY_API_KEY and, if it is set, the base URL in
// FILEVERITY_BASE_URL. Options override both. It sends nothing; a missing key or a bad option is [ErrInvalidArgument].
func NewClient(opts ...Option) (*Client, error) {
	c := &Client{shared: &shared{throttle: throttle.New()}}
	c.settings = defaultSettings()
	c.rawBaseURL = cmp.Or(os.Getenv("FILEVERITY_BASE_URL"), wire.DefaultBaseURL)
	err := c.configure(append([]Option{WithAPIKey(os.Getenv("FILEVERITY_API_KEY"))}, opts...))
	if err == nil {
		c.sender, err = transport.Connect(c.connections)
	}
	if err != nil {
		return nil, invalidArgument(err)
	}
	return c, nil
}

// With returns a client that has c's connections and settings, changed by opts, and leaves c as it is. It is cheap:
// use it to rotate an API key, or for one key per customer. Clients with the same key share a throttle, and others do not.
//
// Hooks and loggers are added to c's, and middleware goes around c's. [WithHTTPClient] and [WithTLSConfig] are refused,
// since they would need other connections.
func (c *Client) With(opts ...Option) (*Client, error) {
	derived := *c
	derived.observers = slices.Clip(c.observers) // so that appending leaves c's as they are
	derived.loggers = slices.Clip(c.loggers)
	derived.connections, derived.needsOwnPool = transport.Settings{}, false

	err := derived.configure(opts)
	if err == nil && derived.needsOwnPool {
		err = errors.New("With keeps the client's connections: pass WithHTTPClient and WithTLSConfig to NewClient")
	}
	if err == nil {
		derived.sender, err = c.sender.Wrap(derived.connections.Middleware)
	}
	if err != nil {
		return nil, invalidArgument(err)
	}
	return &derived, nil
}

func (c *Client) configure(opts []Option) (err error) {
	for _, opt := range opts {
		if opt == nil {
			return errNilOption
		}
		if err := opt.applyToClient(&c.config); err != nil {
			return err
		}
	}
	if c.apiKey, err = wire.ParseAPIKey(c.rawKey()); err != nil {
		return err
	}
	if c.baseURL, err = wire.ParseBaseURL(c.rawBaseURL, c.apiKey); err != nil {
		return err
	}
	c.account = idemkey.Hash(c.BaseURL(), c.apiKey())
	return nil
}

// TestMode reports whether the API key is a test key (fv_test_…). Its results are fixed samples, and are not billed.
func (c *Client) TestMode() bool { return c.apiKey.IsTest() }

// BaseURL returns the URL that the client calls, without a trailing slash.
func (c *Client) BaseURL() string { return c.baseURL.String() }

// CloseIdleConnections closes the pooled connections that no call is using. Clients that
// [Client.With] made share them. Every client stays usable.
func (c *Client) CloseIdleConnections() { c.sender.CloseIdleConnections() }

// Do calls a JSON endpoint that has no method here. path is relative to the base URL, is already escaped,
// and may have a query. in is sent as JSON unless it is nil; the answer is decoded into out unless that is nil.
//
// A POST gets an idempotency key and is safe to repeat with it, like every other. Its answer must be JSON,
// or a 204 if out is nil. A GET is retried too.
// Any other method is sent once and without a key, since the service documents no protection for it.
func (c *Client) Do(ctx context.Context, method, path string, in, out any, opts ...CallOption) (*Response, error) {
	req := wire.Custom(method, path, in)
	if v := reflect.ValueOf(out); req.Err == nil && out != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		req.Err = errors.New("out cannot be decoded into: pass a non-nil pointer, or nil")
	}
	result, err := c.invoke(ctx, req, opts, &customResult{out: out, isPost: req.Method == http.MethodPost})
	if err != nil {
		return nil, err
	}
	return &result.response, nil
}

// customResult decodes for Do.
type customResult struct {
	out      any
	isPost   bool
	response Response
}

func (r *customResult) decode(response Response) error {
	r.response = response
	if wire.IsErrorInSuccess(response.Body) {
		return errors.New("it is an error: " + wire.Excerpt(response.Body))
	}
	// An empty answer to a POST may have lost a paid result on its way, unless its status says that there is none.
	mayBeEmpty := !r.isPost || response.StatusCode == http.StatusNoContent
	switch {
	case !mayBeEmpty && string(bytes.TrimSpace(response.Body)) == "null":
		return errors.New("it is null")
	case r.out != nil:
		return response.decodeInto(r.out)
	case json.Valid(response.Body), len(response.Body) == 0 && mayBeEmpty:
		return nil
	}
	return errors.New("it is not JSON")
}

// call is one request, with all that is settled before its first attempt.
type call struct {
	client *Client
	wire.Request
	callSettings
	// key is what the attempts are sent under. Only a POST has one.
	key idemkey.Key
	// intent is the call's place in the journal. It is nil without WithIntent.
	intent *intent.Call
	// fileID is the uploaded file that the request names, in the create of SubmitFile.
	fileID string
	// isPoll marks a request of WaitForAnalysis, whose work is paid for and whose caller expects to wait.
	isPoll bool
}

// invoke is the path of a call: from a method's request to its decoded result, or to an *Error.
func (c *Client) invoke[R result](ctx context.Context, req wire.Request, opts []CallOption, into R) (none R, _ error) {
	call, err := c.newCall(ctx, req, opts)
	if err != nil {
		return none, err
	}
	if call.File != nil {
		if err := call.openFile(ctx); err != nil {
			return none, err
		}
		defer call.File.Close()
	}
	if call.intent == nil {
		err = call.send(ctx, into)
	} else {
		err = call.sendUnderIntent(ctx, into)
	}
	if err != nil {
		return none, err
	}
	return into, nil
}

// send makes the call's attempts.
func (c *call) send(ctx context.Context, into result) error {
	var state callState
	c.retry(ctx, &state, into)
	return c.errorOf(ctx, &state)
}

// sendUnderIntent asks the journal first, and sends only if that has neither an answer nor an objection.
func (c *call) sendUnderIntent(ctx context.Context, into result) error {
	decision, err := c.intent.Begin(ctx, intent.Post(c.Route, c.Hash()))
	if err != nil || decision != intent.Send {
		return c.endUnsent(ctx, decision, err, into)
	}
	return c.sendAndRecord(ctx, into)
}

// sendAndRecord makes the attempts that the journal has allowed, and tells it how they ended.
func (c *call) sendAndRecord(ctx context.Context, into result) error {
	c.key = c.intent.Key()
	state := callState{lostSend: c.intent.OthersMayHaveSent()}
	c.retry(ctx, &state, into)
	c.finishIntent(ctx, &state)
	return c.errorOf(ctx, &state)
}

// endUnsent ends a call that the journal did not let through: with the stored answer, or with an error.
func (c *call) endUnsent(ctx context.Context, decision intent.Decision, journalErr error, into result) error {
	c.key = c.intent.Key()
	var state callState
	switch known := c.intent.Status(); {
	case journalErr != nil:
		state = journalFailed(ctx, journalErr)
	case decision == intent.UseAnswer, decision == intent.UseUnexpectedBody:
		state.last = decodeStored(answerIn(known), into)
	case decision == intent.KeyExpired:
		state.stop = expired
	case decision == intent.WasErased:
		state.last = erasedResult
	case decision == intent.OtherRequest:
		state.last = attemptResult{code: ErrIdempotencyMismatch, message: "under this name the journal has another request, which is " + string(known.State)}
		if known.Route != c.Route {
			state.last.message += " on the route " + known.Route
		}
	case decision == intent.OtherKey:
		state.last = attemptResult{code: ErrIdempotencyMismatch, message: "the journal has a doubt under another key than that of WithIdempotencyKey"}
	case decision == intent.KeyOfUnknownAge:
		state.last = invalid(errors.New("WithIdempotencyKey hands a key over to the journal, which must know its age: pass WithKeyFirstUsed too"))
	}
	return c.errorOf(ctx, &state)
}

func decodeStored(response Response, into result) attemptResult {
	if err := into.decode(response); err != nil {
		const message = "the stored answer is not the expected result"
		return attemptResult{response: response, outcome: OutcomeRan, code: ErrUnexpectedResponse, message: message, cause: err}
	}
	return attemptResult{ok: true}
}

// finishIntent tells the journal how the attempts ended. A paid result is returned even if that fails.
func (c *call) finishIntent(ctx context.Context, state *callState) {
	if err := c.intent.Finish(ctx, resultForJournal(state)); err != nil {
		c.client.logJournalFailure(ctx, "was not written in time, so the intent stays in doubt unless the write lands late", c.intent, err)
		return
	}
	if c.intent.Status().State == intent.Erased { // while the call was under way, and its caller must not store the result either
		state.last, state.stop, state.wait = erasedResult, finished, 0
	}
	// The key expired while the call slept, but its sends have now been proven unbilled. So the next call may send.
	if state.stop == expired && !c.intent.Key().Expires.Equal(c.key.Expires) {
		state.stop, state.wait = finished, state.last.retryAfter
		if state.last.response.StatusCode == 0 && state.last.cause == nil {
			state.last.message = "the call was held up for longer than its key lasts"
		}
	}
}

func resultForJournal(state *callState) intent.Result {
	switch last := &state.last; {
	case last.ok:
		return intent.Result{Kind: intent.GotAnswer, Answer: answerToStore(last.response)}
	case last.code == ErrUnexpectedResponse && json.Valid(last.response.Body):
		return intent.Result{Kind: intent.GotUnexpectedBody, Answer: answerToStore(last.response)}
	case last.code == ErrIdempotencyMismatch:
		return intent.Result{Kind: intent.GotMismatch}
	case state.doubt:
		return intent.Result{Kind: intent.MayBeBilled}
	case last.retryable():
		return intent.Result{Kind: intent.Unbilled}
	}
	return intent.Result{Kind: intent.RefusedForGood}
}

var errNilContext = errors.New("ctx is nil: pass a context")

// newCall applies the options, fixes the key and checks the arguments.
func (c *Client) newCall(ctx context.Context, req wire.Request, opts []CallOption) (*call, error) {
	made := &call{client: c, Request: req}
	made.settings = c.settings
	err := made.apply(opts)
	if ctx == nil {
		err = errNilContext
	}
	// Only a POST has a key. Other calls ignore the key's options, so one list can serve a create and the wait for it.
	if err == nil && req.Method == http.MethodPost {
		err = made.chooseKey()
	}
	if err = cmp.Or(err, req.Err); err != nil {
		return nil, made.refusal(ctx, invalid(err))
	}
	return made, nil
}

// chooseKey gives a POST its place in the journal, or else the user's key, or else a new key.
func (c *call) chooseKey() (err error) {
	c.key, err = c.usersKey(c.client.apiKey)
	switch {
	case c.intentName != nil:
		name, nameErr := c.client.intentNamed(c.intentName)
		if err = cmp.Or(nameErr, err); err == nil {
			c.intent = c.client.journal.NewCall(name, c.key, c.attemptTimeout)
			c.key = c.intent.Key()
		}
	case err == nil && c.key.Value == "":
		c.key = idemkey.NewTimed(time.Now())
	}
	return err
}
