// Package javainterop has only tests. They exchange messages with the official
// Java clients of Kafka, RabbitMQ and RocketMQ, which testdata drives.
package javainterop
