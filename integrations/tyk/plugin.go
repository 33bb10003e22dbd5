// A Tyk plugin that asks headgate about each request. See integrations/tyk/README.md.
//
// It is in Go since Tyk tells its JavaScript and gRPC plugins neither the peer's address nor, to
// JavaScript, why a call failed. It imports nothing of Tyk's, so any version's compiler builds it.
package main

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

var (
	daemon     = clientFromEnvironment()
	keyHeader  = setting("HEADGATE_KEY_HEADER", "X-API-Key")
	ipHeader   = setting("HEADGATE_IP_HEADER", "X-Forwarded-For")
	statusPath = setting("HEADGATE_STATUS_PATH", "/v1/rate-limit")

	rateHeaders = []string{
		"RateLimit", "RateLimit-Policy", "RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset",
		"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset",
	}
)

const exposed = "Access-Control-Expose-Headers"

type admissionKey struct{}

// An admission is a request that was let in, until it is settled.
type admission struct {
	isRated bool
	// The application's. With none, nothing is refunded.
	status atomic.Int32
}

// Check is the hook for requests. Tyk goes on unless it has written a response.
func Check(w http.ResponseWriter, r *http.Request) {
	// A request that Tyk loops back into an API has been charged.
	if r.Context().Value(admissionKey{}) != nil {
		return
	}
	if r.URL.Path == statusPath {
		daemon.limits(r.Context(), r.Method, identifyingHeaders(r)).writeTo(w)
		return
	}
	allowed, refusal := daemon.check(r.Context(), membersOf(r))
	isCrossOrigin := r.Header.Get("Origin") != ""
	if refusal != nil {
		// Who may read a served response is the application's decision, but it never sees this.
		if isCrossOrigin {
			refusal.header.Set("Access-Control-Allow-Origin", "*")
			refusal.header.Set(exposed, "Retry-After, WWW-Authenticate, "+strings.Join(rateHeaders, ", "))
		}
		refusal.writeTo(w)
		return
	}

	admitted := &admission{isRated: copyRateHeaders(w.Header(), allowed.header)}
	if admitted.isRated && isCrossOrigin {
		w.Header().Add(exposed, strings.Join(rateHeaders, ", "))
	}
	// It ends when the response has been sent or the client has left.
	request := r.Context()
	*r = *r.WithContext(context.WithValue(request, admissionKey{}, admitted))
	if allowed.Settle {
		go func() {
			<-request.Done()
			daemon.settle(allowed.Ticket, int(admitted.status.Load()))
		}()
	}
	if allowed.DelayMs > 0 {
		delay := time.NewTimer(time.Duration(allowed.DelayMs) * time.Millisecond)
		defer delay.Stop()
		select {
		case <-delay.C:
		case <-request.Done():
			w.WriteHeader(clientLeft)
		}
	}
}

// Finish is the hook for responses. It notes the status, and leaves one set of rate headers: the
// daemon's, unless it gave none or the application answers 429.
func Finish(w http.ResponseWriter, response *http.Response, r *http.Request) {
	admitted, found := r.Context().Value(admissionKey{}).(*admission)
	if !found {
		return
	}
	if r.Context().Err() == nil && response.StatusCode <= 599 {
		admitted.status.Store(int32(response.StatusCode))
	}
	// Tyk goes on to remove the X-RateLimit headers from `response`, but not from `w`.
	if !admitted.isRated || response.StatusCode == http.StatusTooManyRequests {
		copyRateHeaders(w.Header(), response.Header)
	}
	copyRateHeaders(response.Header, nil)
}

// copyRateHeaders replaces those of `to`, and tells whether `from` had any.
func copyRateHeaders(to, from http.Header) (found bool) {
	for _, name := range rateHeaders {
		to.Del(name)
		for _, value := range from.Values(name) {
			to.Add(name, value)
			found = true
		}
	}
	return found
}

// joined gives all the lines of these headers as one list.
func joined(r *http.Request, names ...string) string {
	var lines []string
	for _, name := range names {
		lines = append(lines, r.Header.Values(name)...)
	}
	return strings.Join(lines, ", ")
}

// Tyk's own notion of the address believes any client's X-Real-IP.
func peerOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

func membersOf(r *http.Request) map[string]any {
	return map[string]any{
		"api_key":         []string{joined(r, keyHeader), joined(r, "Authorization")},
		"ip":              peerOf(r),
		"forwarded_for":   joined(r, ipHeader),
		"method":          r.Method,
		"method_override": joined(r, "X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"),
		"preflight":       joined(r, "Origin") != "" && joined(r, "Access-Control-Request-Method") != "",
		"host":            r.Host,
		"path":            r.URL.RequestURI(),
	}
}

// identifyingHeaders are those by which /v1/rate-limit finds the caller.
func identifyingHeaders(r *http.Request) http.Header {
	header := http.Header{}
	for _, name := range []string{keyHeader, ipHeader, "Authorization"} {
		header.Set(name, joined(r, name))
	}
	header.Add("X-Forwarded-For", peerOf(r))
	return header
}

func main() {}
