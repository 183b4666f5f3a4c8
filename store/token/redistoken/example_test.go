package redistoken_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/redis/go-redis/v9"

	"github.com/oncemill/oncemill/store/token/redistoken"
)

func Example() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	defer client.Close()
	tokens, err := redistoken.New(client, redistoken.Config{})
	if err != nil {
		panic(err)
	}

	submit := func(w http.ResponseWriter, r *http.Request) {
		switch err := tokens.Consume(r.Context(), "checkout:42", r.PostFormValue("token")); {
		case errors.Is(err, redistoken.ErrInvalid):
			http.Error(w, "This form was already sent, or has expired.", http.StatusConflict)
		case err != nil:
			http.Error(w, "Try again.", http.StatusServiceUnavailable)
		default:
			fmt.Fprintln(w, "Thank you.")
		}
	}

	// A submit with no token is refused without asking Redis.
	w := httptest.NewRecorder()
	submit(w, httptest.NewRequest(http.MethodPost, "/checkout", nil))
	fmt.Print(w.Code, " ", w.Body)
	// Output: 409 This form was already sent, or has expired.
}
