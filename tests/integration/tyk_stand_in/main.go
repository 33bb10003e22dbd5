// Loads a Go plugin and calls its hooks as Tyk 5.14 does, with rate_limit_response_headers set to
// rate_limits. The arguments are the address to listen on and an API definition.
package main

import (
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"plugin"
)

type hook struct{ Name, Path string }

type definition struct {
	Proxy struct {
		TargetURL string `json:"target_url"`
	}
	Middleware struct{ Pre, Response []hook } `json:"custom_middleware"`
}

// A hook that writes has answered the request.
type watchedWriter struct {
	http.ResponseWriter
	hasAnswered bool
}

func (w *watchedWriter) WriteHeader(status int) {
	w.hasAnswered = true
	w.ResponseWriter.WriteHeader(status)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func symbol(of hook) plugin.Symbol { return must(must(plugin.Open(of.Path)).Lookup(of.Name)) }

func main() {
	var api definition
	must(0, json.Unmarshal(must(os.ReadFile(os.Args[2])), &api))
	before := symbol(api.Middleware.Pre[0]).(func(http.ResponseWriter, *http.Request))
	after := symbol(api.Middleware.Response[0]).(func(http.ResponseWriter, *http.Response, *http.Request))
	target := must(url.Parse(api.Proxy.TargetURL))

	log.Fatal(http.ListenAndServe(os.Args[1], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		watched := &watchedWriter{ResponseWriter: w}
		if before(watched, r); watched.hasAnswered {
			return
		}
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.ErrorLog = log.New(io.Discard, "", 0)
		proxy.ModifyResponse = func(response *http.Response) error {
			after(w, response, r)
			for _, name := range []string{"Limit", "Remaining", "Reset"} {
				response.Header.Del("X-RateLimit-" + name)
			}
			return nil
		}
		proxy.ServeHTTP(w, r)
	})))
}
