// Reads request targets, one a line, and prints for each the paths that Go programs route by.
package main

import (
	"bufio"
	"encoding/json"
	"net/url"
	"os"
	"path"
)

func main() {
	base, _ := url.Parse("http://example.com/")
	out := json.NewEncoder(os.Stdout)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		paths := []string{}
		if request, err := url.ParseRequestURI(lines.Text()); err == nil {
			paths = append(paths, request.Path, path.Clean(request.Path), path.Clean(request.EscapedPath()))
		}
		if reference, err := base.Parse(lines.Text()); err == nil {
			paths = append(paths, reference.Path, reference.EscapedPath())
		}
		if out.Encode(paths) != nil {
			os.Exit(1)
		}
	}
}
