package adapters

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const defaultURL = "memory://"

var schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*$`)

// parseURL reads a broker URL, whose host may be a list. Its errors quote no
// part of the URL: in a malformed one, any part may be the password.
func parseURL(raw string) (*url.URL, error) {
	scheme, rest, found := strings.Cut(cmp.Or(strings.TrimSpace(raw), defaultURL), "://")
	if !found || !schemePattern.MatchString(scheme) {
		return nil, errors.New("the URL must start with a scheme and ://, as in amqp://localhost:5672")
	}
	end := strings.IndexAny(rest, "/?#")
	if end < 0 {
		end = len(rest)
	}
	authority, tail := rest[:end], rest[end:]
	if strings.ContainsAny(tail, "@#") {
		return nil, errors.New("the URL has a stray @ or #: in a password or a value, write / ? # @ as %2F %3F %23 %40")
	}
	hostsAt := strings.LastIndex(authority, "@") + 1

	// net/url knows nothing of host lists, so it gets a stand-in.
	u, err := url.Parse(scheme + "://" + authority[:hostsAt] + "host" + tail)
	if err != nil {
		return nil, errors.New("the URL is malformed: percent-encode spaces, % and other special characters")
	}
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, errors.New("the URL's query is malformed: write it as name=value&name=value, percent-encoded")
	}
	u.Host = authority[hostsAt:]
	for i, host := range hostsOf(u) {
		if !validHost(host) {
			return nil, fmt.Errorf("address %d in the URL is not a host or host:port with a port from 1 to 65535", i+1)
		}
	}
	return u, nil
}

func hostsOf(u *url.URL) []string {
	if u.Host == "" {
		return nil
	}
	return strings.Split(u.Host, ",")
}

func validHost(host string) bool {
	u, err := url.Parse("//" + host)
	if err != nil || u.Hostname() == "" || strings.HasSuffix(host, ":") {
		return false
	}
	if strings.Contains(u.Hostname(), ":") && !strings.HasPrefix(host, "[") {
		return false
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "1"), 10, 16)
	return err == nil && port > 0
}
