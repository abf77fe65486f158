package throttle

import "time"

const (
	// Each served try earns one credit, up to maxCredit, and each refusal costs refusalCost. So one refusal in 20
	// never runs the credit out, one in 4 soon does, and the fifth in a row always does.
	maxCredit   = 16
	refusalCost = 4

	// After provenBy refusals in a row the limit is real, and for provenFor the first refusal is believed.
	provenBy  = 5
	provenFor = 30 * time.Second
)

// limit tells a real rate limit from stray refusals, which come whatever the pace and which no pause would stop.
type limit struct {
	credit, inARow int
	provenUntil    time.Time
}

func (l *limit) served() { l.credit, l.inARow = min(l.credit+1, maxCredit), 0 }

// isStray counts a refusal, and reports whether the other callers may go on.
func (l *limit) isStray(now time.Time, pause time.Duration) bool {
	if l.inARow++; l.inARow >= provenBy {
		l.provenUntil = now.Add(pause + provenFor)
	}
	stray := l.credit >= refusalCost && now.After(l.provenUntil)
	l.credit = max(l.credit-refusalCost, 0)
	return stray
}
