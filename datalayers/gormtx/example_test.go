package gormtx_test

import (
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"gorm.io/gorm"

	"github.com/oncemill/oncemill/datalayers/gormtx"
	"github.com/oncemill/oncemill/outbox"
)

type Order struct{ ID, SKU string }

// The program has opened both on one database.
var (
	db  *gorm.DB
	box *outbox.Outbox
)

func ExamplePublisher() {
	err := db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&Order{ID: "A-1", SKU: "tea"}).Error; err != nil {
			return err
		}
		return gormtx.Publisher(box, tx).Publish("orders", message.NewMessage("A-1", []byte("tea")))
	})
	log.Print(err)
}

func ExampleFrom() {
	var _ message.NoPublishHandlerFunc = func(msg *message.Message) error {
		tx, err := gormtx.From(msg.Context(), db)
		if err != nil {
			return err
		}
		return tx.Create(&Order{ID: msg.UUID, SKU: string(msg.Payload)}).Error
	}
}
