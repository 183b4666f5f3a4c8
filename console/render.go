package console

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/store"
)

//go:embed assets
var assets embed.FS

// Whatever came from a message or a request reaches a template as a
// [display.Text], which prints nothing invisible. The template escapes the markup.
var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"stamp":     inspect.Stamp,
	"number":    display.Number,
	"count":     display.Count,
	"brief":     brief,
	"span":      shortSpan,
	"amount":    shortAmount,
	"shown":     func(t display.Text) string { return shown(string(t)) },
	"traceLink": traceLink,
}).ParseFS(assets, "assets/*.html"))

// brief joins an error's lines, because the first alone may be empty or say little.
func brief(t display.Text, limit int) string {
	return display.Text(strings.Join(strings.Fields(string(t)), " ")).Summary(limit)
}

// page is what every template gets.
type page struct {
	// Name is the template's.
	Name         string
	Title        string
	Search       string
	Notice       string
	AllowChanges bool
	// Root leads up to the pages from an unknown address that is deeper than they are.
	Root string
	// Framed leaves out the header, which the page around the frame has.
	Framed bool
	Body   any
}

func (c *Console) render(w http.ResponseWriter, status int, p page) error {
	p.AllowChanges = c.cfg.AllowChanges
	var out bytes.Buffer
	if err := templates.ExecuteTemplate(&out, p.Name+".html", p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = out.WriteTo(w) // it fails only when the reader has left
	return nil
}

// style serves every stylesheet in assets as one. The shared style.css comes
// first, so that a page's own file can overrule it.
func (*Console) style(w http.ResponseWriter, _ *http.Request, _ url.Values) error {
	const shared = "assets/style.css"
	names, err := fs.Glob(assets, "assets/*.css")
	if err != nil {
		return err
	}
	var all []byte
	for _, name := range append([]string{shared}, slices.DeleteFunc(names, func(name string) bool { return name == shared })...) {
		css, err := assets.ReadFile(name)
		if err != nil {
			return err
		}
		all = append(all, css...)
	}
	w.Header().Set("Content-Type", "text/css; charset=utf-8")
	_, _ = w.Write(all)
	return nil
}

// refusedError is the fault of a request. Any other error is the store's.
type refusedError struct {
	status int
	why    string
}

func (e *refusedError) Error() string { return e.why }

func refuse(status int, why string) error { return &refusedError{status, why} }

func badRequest(err error) error { return refuse(http.StatusBadRequest, err.Error()) }

func (c *Console) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusServiceUnavailable
	if refused, ok := errors.AsType[*refusedError](err); ok {
		status = refused.status
	} else if errors.Is(err, store.ErrNotFound) {
		status, err = http.StatusNotFound, errors.New("that message is not parked: it may have been replayed or discarded")
	} else if r.Context().Err() == nil {
		c.logger.Warn("a console request failed", "path", r.URL.Path, "error", err)
	}
	if err := c.render(w, status, page{Name: "error", Title: http.StatusText(status), Root: rootOf(r), Body: display.Text(err.Error())}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
