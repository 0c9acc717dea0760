package httpapi

import (
	"cmp"
	"net/http"
	"strconv"
	"time"
)

// askedWait is how long a server wants to be left alone.
type askedWait struct {
	length time.Duration
	// mayBeMillis is set for a bare count that was taken for seconds. No standard gives a rate limit's unit.
	mayBeMillis bool
}

// readWait reads Retry-After, or when a spent rate limit is reset.
func readWait(header http.Header) (wait askedWait, found bool) {
	text, isStandard := header.Get("Retry-After"), header.Get("Retry-After") != ""
	for _, limit := range []string{"X-RateLimit", "X-Rate-Limit", "RateLimit"} {
		if text == "" && header.Get(limit+"-Remaining") == "0" {
			text = header.Get(limit + "-Reset")
		}
	}
	now, _ := http.ParseTime(header.Get("Date"))
	now = cmp.Or(now, time.Now())
	for _, layout := range []string{http.TimeFormat, time.RFC850, time.ANSIC, time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if at, err := time.Parse(layout, text); err == nil {
			return askedWait{length: at.Sub(now)}, true
		}
	}
	const epochs = 1e9 // more seconds than these are a time, not a wait
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds >= 0 && seconds < 1e21) {
		return wait, false
	}
	if seconds < epochs {
		return askedWait{time.Duration(seconds * float64(time.Second)), !isStandard}, true
	}
	for seconds >= 1000*epochs { // milliseconds since 1970, or finer
		seconds /= 1000
	}
	return askedWait{length: time.Duration(min(seconds-float64(now.Unix()), epochs) * float64(time.Second))}, true
}

// after returns the wait after so many failures. A count that is too long as seconds gets one try as milliseconds.
func (w askedWait) after(failures int, longest time.Duration) time.Duration {
	if w.mayBeMillis && failures == 1 && w.length > longest && w.length/1000 <= longest {
		return w.length / 1000
	}
	return w.length
}
