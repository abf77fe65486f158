package wire

import (
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var secondsPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

// RetryAfter reads the retry-after header, as seconds or as an HTTP date. It reports false if there is none that it can read.
func RetryAfter(header http.Header, now time.Time) (time.Duration, bool) {
	value := strings.TrimSpace(header.Get("Retry-After"))
	if secondsPattern.MatchString(value) {
		seconds, _ := strconv.ParseFloat(value, 64) // too many digits give +Inf
		if nanoseconds := math.Ceil(seconds * float64(time.Second)); nanoseconds < math.MaxInt64 {
			return time.Duration(nanoseconds), true
		}
		return math.MaxInt64, true
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	// Counting from the server's own time keeps a wrong local clock from shortening the wait.
	if serverNow, err := http.ParseTime(header.Get("Date")); err == nil {
		now = serverNow
	}
	return max(date.Sub(now), 0), true
}
