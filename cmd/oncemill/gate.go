package main

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const (
	minTokenBytes = 16
	maxTokenBytes = 1024
)

// gate decides who reaches the console.
type gate struct {
	// address is the one to bind.
	address string
	exposed bool
	names   []string
	token   string
}

// newGate refuses to let the console be reached from elsewhere without a token.
func newGate(address, token string, names []string) (gate, error) {
	host, port, err := splitAddress(address)
	if err != nil {
		return gate{}, err
	}
	// Whatever the resolver makes of that name, it must mean loopback.
	if hostName(address) == "localhost" {
		host = "127.0.0.1"
	}
	ip, _ := netip.ParseAddr(host)
	g := gate{address: net.JoinHostPort(host, port), exposed: !ip.IsLoopback(), token: token}
	switch {
	case token == "" && g.exposed:
		return g, usagef("%s is not a loopback address, so it needs a token: set %s, or pass --token-file", address, tokenVariable)
	case token == "" && len(names) > 0:
		return g, usagef("--allow-host lets others reach the console, so it needs a token: set %s, or pass --token-file", tokenVariable)
	case token != "" && (len(token) < minTokenBytes || len(token) > maxTokenBytes || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' })):
		return g, usagef("the token must be %d to %d visible ASCII characters; openssl rand -hex 24 makes one", minTokenBytes, maxTokenBytes)
	}
	for _, name := range names {
		if name == "" || strings.ContainsAny(name, "/*, ") {
			return g, usagef("--allow-host %q is not one host name, such as ops.example.com", name)
		}
		g.names = append(g.names, hostName(name))
	}
	if g.names = append(g.names, "localhost"); host != "" {
		g.names = append(g.names, hostName(g.address))
	}
	return g, nil
}

// hostName drops the port, which a tunnel or a proxy may change.
func hostName(hostport string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostport}).Hostname()), ".")
}

// knows keeps out a web page whose own name has been pointed at this address.
// That takes a name, so a literal address is safe.
func (g gate) knows(hostHeader string) bool {
	name := hostName(hostHeader)
	if ip, err := netip.ParseAddr(name); err == nil && (ip.IsLoopback() || g.exposed) {
		return true
	}
	return slices.Contains(g.names, name)
}

func (g gate) admits(r *http.Request) bool {
	_, given, isBasic := r.BasicAuth()
	if scheme, value, _ := strings.Cut(r.Header.Get("Authorization"), " "); !isBasic && strings.EqualFold(scheme, "Bearer") {
		given = value
	}
	// Digests are compared, so the time taken says nothing of the length either.
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(g.token))
	return g.token == "" || subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// authorize names the person by the user name that they gave with the token. Nothing
// checks that name, so the client's address goes with it.
func (g gate) authorize(r *http.Request) (who string, ok bool) {
	if name, _, _ := r.BasicAuth(); name != "" {
		who = fmt.Sprintf("%.40s at %s", name, hostName(r.RemoteAddr))
	}
	return who, g.admits(r)
}

func (g gate) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !g.knows(r.Host):
			http.Error(w, "The console does not answer to this host name. Use localhost, or start it with --allow-host.", http.StatusForbidden)
		case !g.admits(r):
			w.Header().Set("WWW-Authenticate", `Basic realm="oncemill console"`)
			http.Error(w, "Give the console's token as the password, with any user name.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
