package rabbitmq

import (
	"errors"
	"maps"
	"regexp"
	"strconv"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
)

// AMQP has no request for a queue's settings. But the refusal to declare a queue
// again names one setting that differs, and its value:
//
//	inequivalent arg 'x-delivery-limit' for queue 'q' in vhost '/': received '-1' but current is '5'
//
// The broker cuts that text at 255 bytes, so with a long name the value is missing.
var (
	differingName  = regexp.MustCompile(`^PRECONDITION_FAILED - inequivalent arg '([^']+)' for queue `)
	differingValue = regexp.MustCompile(` but current is (?:none|(?:the value )?'([^']*)'(?: of type '(\w+)')?)$`)
)

// maxSettings is more than the number of settings that the broker compares.
const maxSettings = 32

// queueSettings finds the settings of a queue that exists, by declaring it until
// nothing differs. likely has arguments to try where the broker's text is cut short.
func (s *session) queueSettings(name string, cfg amqp.QueueConfig, likely amqp091.Table) (_ amqp.QueueConfig, err error) {
	args := amqp091.Table{}
	maps.Copy(args, cfg.Arguments)
	cfg.Arguments = args
	for range maxSettings {
		err = s.declareOnly(name, cfg)
		refusal, _ := errors.AsType[*amqp091.Error](err)
		if refusal == nil || !adoptSetting(&cfg, refusal.Reason, likely) {
			break
		}
	}
	return cfg, err
}

// adoptSetting changes the setting that a refusal names, and reports whether it could.
func adoptSetting(cfg *amqp.QueueConfig, reason string, likely amqp091.Table) bool {
	named := differingName.FindStringSubmatch(reason)
	if named == nil {
		return false
	}
	name, args := named[1], cfg.Arguments
	switch name {
	case "durable":
		cfg.Durable = !cfg.Durable
		return true
	case "auto_delete":
		cfg.AutoDelete = !cfg.AutoDelete
		return true
	}

	var current any
	switch value := differingValue.FindStringSubmatch(reason); {
	case value != nil && value[0] != " but current is none":
		_, sentText := args[name].(string)
		current = parseSetting(value[1], sentText || value[2] == "longstr")
	case value == nil && args[name] == nil:
		current = likely[name]
	}
	if name == amqp091.QueueTypeArg && current == nil {
		current = amqp091.QueueTypeClassic
	}
	if current == nil && args[name] == nil || current != nil && current == args[name] {
		return false
	}
	if args[name] = current; current == nil {
		delete(args, name)
	}
	if name == amqp091.QueueTypeArg && current != amqp091.QueueTypeQuorum {
		delete(args, deliveryLimitArg)
	}
	return true
}

func parseSetting(text string, isText bool) any {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && !isText {
		return n
	}
	if (text == "true" || text == "false") && !isText {
		return text == "true"
	}
	return text
}

func (s *session) declareOnly(name string, cfg amqp.QueueConfig) error {
	return s.withChannel(func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclare(name, cfg.Durable, cfg.AutoDelete, cfg.Exclusive, false, cfg.Arguments)
		return err
	})
}

func (s *session) findQueue(name string) error {
	return s.withChannel(func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
}

// isStream needs only the right to read. It asks for a consumer that only a stream accepts.
func (s *session) isStream(name string) (bool, error) {
	err := s.withChannel(func(ch *amqp091.Channel) error {
		if err := ch.Qos(1, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(name, "", false, false, false, false, amqp091.Table{"x-stream-offset": "next"})
		return err
	})
	if hasCode(err, amqp091.PreconditionFailed) {
		return false, nil
	}
	return err == nil, err
}
