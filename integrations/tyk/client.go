package main

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// Calls beyond the first figure wait, which no timeout counts, and beyond the second are shed.
	maxInFlight = 128
	maxWaiting  = 10000
	// The daemon hangs once it has been silent to this many health checks in a row.
	silentProbesOfHang = 2
	maxBodyBytes       = 64 * 1024
	warningInterval    = 10 * time.Second
	problemType        = "application/problem+json"
	// What gateways log when the client leaves before the response.
	clientLeft = 499
)

// errDown marks the failures that no client can cause. Only those may fail open.
var errDown = errors.New("the daemon is down")

type answer struct {
	status int
	header http.Header
	body   []byte
}

func (a *answer) writeTo(w http.ResponseWriter) {
	a.header.Del("Connection")
	for name, values := range a.header {
		w.Header()[name] = values
	}
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // it fails only if the client has left
}

func problem(status int, code string) *answer {
	header := http.Header{"Content-Type": {problemType}, "Cache-Control": {"no-store"}}
	if status == http.StatusServiceUnavailable {
		header.Set("Retry-After", "1")
	}
	const form = `{"title":%q,"status":%d,"error":%q,"allowed":false}`
	return &answer{status, header, fmt.Appendf(nil, form, http.StatusText(status), status, code)}
}

func unavailable() *answer { return problem(http.StatusServiceUnavailable, "limiter_unavailable") }

type decision struct {
	Allowed bool
	DelayMs int64 `json:"delay_ms"`
	Settle  bool
	Ticket  string
	header  http.Header
}

type client struct {
	url, token string
	failsOpen  bool
	timeout    time.Duration
	transport  *http.Transport
	places     chan struct{}

	waiting, silentProbes atomic.Int32
	isProbing             atomic.Bool
	quietUntilNs          atomic.Int64
}

func setting(name, fallback string) string {
	if value := strings.TrimSpace(os.Getenv(name)); value != "" {
		return value
	}
	return fallback
}

// On a mistaken setting the plugin does not load, and Tyk answers 500.
func clientFromEnvironment() *client {
	url := strings.TrimSuffix(setting("HEADGATE_URL", "http://127.0.0.1:7429"), "/")
	if !strings.HasPrefix(url, "http://") && !strings.HasPrefix(url, "https://") {
		log.Panic("headgate: HEADGATE_URL must start with http:// or https://")
	}
	onFailure := strings.ToLower(setting("HEADGATE_ON_FAILURE", "allow"))
	if onFailure != "allow" && onFailure != "deny" {
		log.Panic("headgate: HEADGATE_ON_FAILURE must be allow or deny")
	}
	timeout, err := time.ParseDuration(setting("HEADGATE_TIMEOUT", "3s"))
	if err != nil || timeout <= 0 {
		log.Panic("headgate: HEADGATE_TIMEOUT must be a duration, such as 3s")
	}
	return &client{
		url:       url,
		token:     setting("HEADGATE_TOKEN", ""),
		failsOpen: onFailure == "allow",
		timeout:   timeout,
		// It drops an idle connection sooner than the daemon does.
		transport: &http.Transport{MaxIdleConnsPerHost: maxInFlight, IdleConnTimeout: 30 * time.Second},
		places:    make(chan struct{}, maxInFlight),
	}
}

// check gives a decision that allows, or else the refusal to send.
func (c *client) check(request context.Context, members map[string]any) (*decision, *answer) {
	body, _ := json.Marshal(members) // text and flags always fit
	// The daemon would hang up in the middle of a long one.
	if len(body) > maxBodyBytes {
		return nil, problem(http.StatusRequestEntityTooLarge, "body_too_large")
	}
	got, err := c.callInTurn(request, http.MethodPost, "/v1/check", http.Header{}, body)
	if err == nil {
		allowed := &decision{header: got.header}
		if got.status == http.StatusOK && json.Unmarshal(got.body, allowed) == nil && allowed.Allowed {
			return allowed, nil
		}
		if got.status == http.StatusTooManyRequests || bytes.Contains(got.body, []byte(`"allowed":false`)) {
			return nil, got
		}
		err = unexpected(got)
	}
	c.warn("check", err)
	switch {
	case c.failsOpen && errors.Is(err, errDown):
		return &decision{Allowed: true}, nil
	case got != nil && got.status == http.StatusBadRequest:
		return nil, got
	}
	return nil, unavailable()
}

func (c *client) settle(ticket string, status int) {
	body, _ := json.Marshal(struct {
		Ticket string `json:"ticket"`
		Status int    `json:"status,omitempty"`
	}{ticket, status})
	send := func() error {
		// It is never shed, since the limits bound how many there are.
		c.places <- struct{}{}
		defer func() { <-c.places }()
		got, err := c.call(http.MethodPost, "/v1/settle", http.Header{}, body)
		if err == nil && got.status != http.StatusOK && got.status != http.StatusConflict {
			return unexpected(got)
		}
		return err
	}
	// A ticket counts once, so a second try is safe.
	if send() != nil {
		if err := send(); err != nil {
			c.warn("settlement", err)
		}
	}
}

// limits gives the answer of /v1/rate-limit, ready to relay.
func (c *client) limits(request context.Context, method string, header http.Header) *answer {
	got, err := c.callInTurn(request, method, "/v1/rate-limit", header, nil)
	if err == nil && got.status == http.StatusUnauthorized {
		err = unexpected(got)
	}
	if err != nil {
		c.warn("look-up", err)
		return unavailable()
	}
	return got
}

func unexpected(got *answer) error {
	err := fmt.Errorf("it answered %d %.300q", got.status, got.body)
	isProxys := got.status >= http.StatusBadGateway && got.header.Get("Content-Type") != problemType
	if isProxys || got.status == http.StatusUnauthorized || got.status == http.StatusNotFound {
		return fmt.Errorf("%w: %v", errDown, err)
	}
	return err
}

func (c *client) callInTurn(
	request context.Context, method, path string, header http.Header, body []byte,
) (*answer, error) {
	defer c.waiting.Add(-1)
	if c.waiting.Add(1) > maxWaiting {
		return nil, errors.New("too many calls are waiting already")
	}
	select {
	case c.places <- struct{}{}:
		defer func() { <-c.places }()
		return c.call(method, path, header, body)
	case <-request.Done():
		return nil, request.Err()
	}
}

func (c *client) call(method, path string, header http.Header, body []byte) (*answer, error) {
	if c.silentProbes.Load() >= silentProbesOfHang {
		return nil, fmt.Errorf("%w: it does not answer its health checks", errDown)
	}
	got, err := c.exchange(method, path, header, body)
	if isLate(err) && c.isProbing.CompareAndSwap(false, true) {
		go c.probeWhileSilent()
	}
	if showsDaemonDown(err) {
		err = fmt.Errorf("%w: %v", errDown, err)
	}
	return got, err
}

// A flood can make a call late, so health checks decide, which wait behind no other call.
func (c *client) probeWhileSilent() {
	for {
		if _, err := c.exchange(http.MethodGet, "/healthz", http.Header{}, nil); !isLate(err) {
			break
		}
		c.silentProbes.Add(1)
	}
	c.silentProbes.Store(0)
	c.isProbing.Store(false)
}

// A client that leaves does not cancel it, or its slot would be lost with the answer.
func (c *client) exchange(method, path string, header http.Header, body []byte) (*answer, error) {
	deadline, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(deadline, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = header
	// Without a value it is not sent, and has Go try again if the daemon closed an idle connection.
	header["Idempotency-Key"] = nil
	if c.token != "" {
		header.Set("Headgate-Token", c.token)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return &answer{response.StatusCode, response.Header, content}, err
}

func isLate(err error) bool {
	var failure net.Error
	return errors.As(err, &failure) && failure.Timeout()
}

func showsDaemonDown(err error) bool {
	var lookup *net.DNSError
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) ||
		errors.Is(err, syscall.ENETUNREACH) || errors.As(err, &lookup) && lookup.IsNotFound ||
		errors.As(err, &x509.UnknownAuthorityError{}) || errors.As(err, &x509.CertificateInvalidError{})
}

func (c *client) warn(what string, err error) {
	now, until := time.Now(), c.quietUntilNs.Load()
	if now.UnixNano() >= until && c.quietUntilNs.CompareAndSwap(until, now.Add(warningInterval).UnixNano()) {
		log.Printf("headgate: a %s failed: %v", what, err)
	}
}
