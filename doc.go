// Package oncemill holds the vocabulary that the rest of the toolkit shares:
// metadata names, the [Key] of an operation, error classes, the broker-neutral
// [Delivery] and observer events.
//
// The work is done by the packages below it. middleware applies each message
// once, outbox publishes a message if and only if its transaction commits,
// store keeps the tables of both, and adapters opens a broker by URL.
package oncemill
