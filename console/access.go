package console

import (
	"errors"
	"net"
	"net/http"

	"github.com/oncemill/oncemill/internal/tables"
)

var errNoChoice = errors.New("console: the pages show payloads, so Config.Authorize must say who may see them: " +
	"set Authorize: console.AlreadyAuthorized if your own middleware checks every request, " +
	"or Authorize: func(r *http.Request) (who string, ok bool) to check it here")

// AlreadyAuthorized is the [Config.Authorize] for a console behind your own login.
// It admits every request, and changes are stored under the client's address.
func AlreadyAuthorized(*http.Request) (who string, ok bool) { return "", true }

// admit returns the request with the name under which its changes are stored.
func (c *Console) admit(r *http.Request) (*http.Request, bool) {
	who, ok := c.cfg.Authorize(r)
	if who == "" {
		host, _, err := net.SplitHostPort(r.RemoteAddr)
		if err != nil {
			host = r.RemoteAddr
		}
		who = "console at " + host
	}
	return r.WithContext(tables.WithActor(r.Context(), who)), ok
}
