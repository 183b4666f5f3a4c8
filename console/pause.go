package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/ops/doctor"
)

func (c *Console) pause(w http.ResponseWriter, r *http.Request, query url.Values) error {
	return c.setPaused(w, r, query, true)
}

func (c *Console) resume(w http.ResponseWriter, r *http.Request, query url.Values) error {
	return c.setPaused(w, r, query, false)
}

// setPaused asks for no confirmation, since one press undoes it. It redirects, so that a reload repeats nothing.
func (c *Console) setPaused(w http.ResponseWriter, r *http.Request, query url.Values, paused bool) error {
	if err := parseForm(w, r, maxRequestBytes); err != nil {
		return err
	}
	name := typed(r.PostForm.Get("consumer"))
	err := c.query(r.Context(), func(ctx context.Context) error {
		row, err := consumers.SetPaused(ctx, c.engine, name, paused)
		if err != nil && row.MergedInto != "" {
			return refuse(http.StatusConflict, err.Error())
		}
		return err
	})
	if errors.Is(err, consumers.ErrUnknown) {
		return refuse(http.StatusNotFound, err.Error())
	} else if err != nil {
		return err
	}
	c.logger.InfoContext(r.Context(), "the console changed a consumer", "consumer", name, "paused", paused, "client", r.RemoteAddr)
	if query.Has("live") {
		redirect(w, "./?live")
	} else {
		redirect(w, link("./", url.Values{"changed": {shown(name)}}))
	}
	return nil
}

// pauseNotice says what the consumer that was changed is doing now. The address only
// picks the row, so a link cannot make the page say anything untrue.
func pauseNotice(query url.Values, rows []consumerRow) string {
	for _, row := range rows {
		switch {
		case !row.CanPause || !query.Has("changed") || string(row.Name) != typed(query.Get("changed")):
		case row.State == doctor.StatePaused:
			return fmt.Sprintf("%s is paused. Its running handlers finish, and it starts no more.", row.Name)
		default:
			return fmt.Sprintf("%s is no longer paused.", row.Name)
		}
	}
	return ""
}
