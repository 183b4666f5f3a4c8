package console

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// A route returns the error that it has not answered.
type route struct {
	method string
	serve  func(*Console, http.ResponseWriter, *http.Request, url.Values) error
}

// Every route is one segment deep, so that a relative link works from any page.
// A ServeMux would redirect to absolute paths, which lose a stripped prefix.
var routes = map[string]route{
	"":          {http.MethodGet, (*Console).overview},
	"trace":     {http.MethodGet, (*Console).trace},
	"dead":      {http.MethodGet, (*Console).dead},
	"message":   {http.MethodGet, (*Console).message},
	"payload":   {http.MethodGet, (*Console).payload},
	"pause":     {http.MethodPost, (*Console).pause},
	"resume":    {http.MethodPost, (*Console).resume},
	"style.css": {http.MethodGet, (*Console).style},
	"waiting":   {http.MethodGet, (*Console).waiting},
	"confirm":   {http.MethodGet, (*Console).confirm},
	"progress":  {http.MethodGet, (*Console).progress},
	"replay":    {http.MethodPost, replayAction.post},
	"discard":   {http.MethodPost, discardAction.post},
	"apply":     {http.MethodPost, applyAction.post},
	"run":       {http.MethodPost, runAction.post},
	"park":      {http.MethodPost, parkAction.post},
	"stop":      {http.MethodPost, (*Console).stopJob},
}

// maxRequestBytes bounds a query string, and a form.
const maxRequestBytes = 16 << 10

// policy allows no script. The pages have none, so none that a message might bring can run.
const policy = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'"

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy+"; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	// Under no-referrer a browser would send our own forms with "Origin: null".
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	r, ok := c.admit(r)
	if !ok {
		http.Error(w, "You may not see this console. Sign in, and try again.", http.StatusForbidden)
		return
	}
	if err := c.dispatch(w, r); err != nil {
		c.fail(w, r, err)
	}
}

func (c *Console) dispatch(w http.ResponseWriter, r *http.Request) error {
	name := strings.TrimPrefix(r.URL.Path, "/")
	route, ok := routes[name]
	switch {
	case !ok:
		return c.noSuchPage(w, r, name)
	case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		return refuse(http.StatusMethodNotAllowed, "This address takes only "+route.method+".")
	case len(r.URL.RawQuery) > maxRequestBytes:
		return refuse(http.StatusRequestURITooLong, fmt.Sprintf("The query is over %d bytes.", maxRequestBytes))
	case route.method == http.MethodPost && !c.cfg.AllowChanges:
		return refuse(http.StatusForbidden, "This console is read-only.")
	case c.origins.Check(r) != nil:
		return refuse(http.StatusForbidden, "The request came from another site, so nothing was changed.")
	}
	// From /ops, the links would resolve against / and not /ops/.
	if asked, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && strings.HasPrefix(asked, "/") && !strings.HasSuffix(asked, "/") {
		redirect(w, "./"+path.Base(asked)+"/")
		return nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return badRequest(err)
	}
	return route.serve(c, w, r, query)
}

// noSuchPage sends an address like dead/ on to its page, and refuses any other.
func (c *Console) noSuchPage(w http.ResponseWriter, r *http.Request, name string) error {
	if bare := strings.TrimRight(name, "/"); r.Method == http.MethodGet && pages[bare] {
		to := url.URL{Path: rootOf(r) + bare, RawQuery: r.URL.RawQuery}
		redirect(w, to.String())
		return nil
	}
	c.logger.DebugContext(r.Context(), "the console has no such page; under a path it needs http.StripPrefix", "path", r.URL.Path)
	return refuse(http.StatusNotFound, "There is no page at this address.")
}

// pages are the routes whose address a person might type.
var pages = map[string]bool{"dead": true, "waiting": true, "trace": true}

// rootOf is the relative way from a request's address up to the console's pages.
func rootOf(r *http.Request) string {
	return strings.Repeat("../", strings.Count(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/"))
}

// parseForm fills r.PostForm from a body of at most limit bytes.
func parseForm(w http.ResponseWriter, r *http.Request, limit int64) error {
	r.Body = http.MaxBytesReader(w, r.Body, limit)
	if err := r.ParseForm(); err != nil {
		return badRequest(fmt.Errorf("the form is malformed, or over %d bytes: %w", limit, err))
	}
	return nil
}

// redirect keeps the address relative, which [http.Redirect] does not.
func redirect(w http.ResponseWriter, to string) {
	w.Header().Set("Location", to)
	w.WriteHeader(http.StatusSeeOther)
}

func link(page string, query url.Values) string {
	if len(query) == 0 {
		return page
	}
	return page + "?" + query.Encode()
}
