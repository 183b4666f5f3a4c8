package redislease_test

import (
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/middleware/lease/redislease"
)

func Example() {
	// Nothing connects until the first message.
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379", ContextTimeoutEnabled: true})
	defer client.Close()

	backend, err := redislease.New(client, redislease.Config{Prefix: "notifier:"})
	if err != nil {
		log.Print(err)
		return
	}
	guard, err := lease.NewGuard(backend, lease.Config{Retention: 6 * time.Hour})
	if err != nil {
		log.Print(err)
		return
	}
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(guard.Middleware)
	fmt.Println("every handler is guarded")
	// Output: every handler is guarded
}
