package fileveritytest

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// Fault is something that goes wrong with one request. The zero Fault lets a request through.
type Fault struct {
	kind  faultKind
	route string
	delay time.Duration
	reply reply
}

type faultKind int

const (
	noFault faultKind = iota
	refuse
	dropBefore
	stall
	dropAfter
	cutBody
	replaceAfter
)

// DropBefore drops the connection before any work is done. On HTTP/2, every drop resets just that stream.
func DropBefore() Fault { return Fault{kind: dropBefore} }

// DropAfter does the work, and then drops the connection without an answer.
func DropAfter() Fault { return Fault{kind: dropAfter} }

// CutBody does the work, and then drops the connection halfway through the answer's body.
func CutBody() Fault { return Fault{kind: cutBody} }

// Stall does no work and gives no answer, until the client gives up. It leaves a body over 64 KiB unread.
func Stall() Fault { return Fault{kind: stall} }

// Slow makes the work take d, even if the client hangs up. Meanwhile its key is answered with 409 idempotency_in_progress.
func Slow(d time.Duration) Fault { return Fault{delay: d} }

// BadGatewayAfter does the work, and then answers with a proxy's HTML page and the status 502.
func BadGatewayAfter() Fault {
	return Fault{kind: replaceAfter, reply: reply{
		status: http.StatusBadGateway, contentType: "text/html",
		body: []byte("<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n<body><h1>The upstream server did not answer</h1></body>\r\n</html>\r\n"),
	}}
}

// Status answers with an error of that status, and does no work. The code is internal_error for 500,
// service_unavailable for 503, and otherwise one of this server's own, such as too_many_requests.
func Status(status int) Fault {
	return Fault{kind: refuse, reply: errorReply(status, "", "a fault of the test server")}
}

// Respond answers with that status and body, and does no work.
func Respond(status int, body string) Fault {
	return Fault{kind: refuse, reply: reply{status: status, body: []byte(body)}}
}

// RetryAfter adds a retry-after header with any value to [Status], [Respond] or [BadGatewayAfter].
func (f Fault) RetryAfter(value string) Fault {
	f.reply.retryAfter = value
	return f
}

// On keeps the fault for a request to route, such as "/analyses" or "/analyses/{id}/cancel".
func (f Fault) On(route string) Fault {
	if !slices.Contains([]string{textRoute, filesRoute, analysesRoute, analysisRoute, cancelRoute}, route) {
		panic("fileveritytest: there is no route " + strconv.Quote(route)) // the fault would silently never happen
	}
	f.route = route
	return f
}

func (f Fault) fits(route string) bool { return f.route == "" || f.route == route }

type faultPlan struct {
	script []Fault

	random *rand.Rand
	share  float64
	mix    []Fault

	perSecond int
	windows   map[string]*window
}

type window struct {
	ends time.Time
	used int
}

// Inject queues faults. Each happens once, to the next request that it fits.
func (s *Server) Inject(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.script = append(s.faults.script, faults...)
}

// InjectRandom gives a share (0 to 1) of requests a fault drawn from faults. With none given, it draws from both drops,
// a cut body, a 502 after the work, 500, 503 and 429. The same seed gives the same sequence. A share of 0 ends it.
func (s *Server) InjectRandom(seed uint64, share float64, faults ...Fault) {
	if len(faults) == 0 {
		faults = []Fault{
			DropBefore(), DropAfter(), CutBody(), BadGatewayAfter(),
			Status(http.StatusInternalServerError), Status(http.StatusServiceUnavailable), Status(http.StatusTooManyRequests),
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.random, s.faults.share, s.faults.mix = rand.New(rand.NewPCG(seed, 0)), share, slices.Clone(faults)
}

// SetRateLimit lets each route serve perSecond requests in each one-second window, and answers the rest with 429
// and retry-after. 0 lifts the limit. The service's own limits are not documented.
func (s *Server) SetRateLimit(perSecond int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.perSecond, s.faults.windows = perSecond, map[string]*window{}
}

func (p *faultPlan) next(route string, now time.Time) Fault {
	if i := slices.IndexFunc(p.script, func(f Fault) bool { return f.fits(route) }); i >= 0 {
		fault := p.script[i]
		p.script = slices.Delete(p.script, i, i+1)
		return fault
	}
	if p.perSecond > 0 {
		w := p.windows[route]
		if w == nil || !now.Before(w.ends) {
			w = &window{ends: now.Add(time.Second)}
			p.windows[route] = w
		}
		if w.used++; w.used > p.perSecond {
			return Status(http.StatusTooManyRequests).RetryAfter(strconv.Itoa(int(math.Ceil(w.ends.Sub(now).Seconds()))))
		}
	}
	if p.share > 0 && p.random.Float64() < p.share {
		if fault := p.mix[p.random.IntN(len(p.mix))]; fault.fits(route) {
			return fault
		}
	}
	return Fault{}
}
