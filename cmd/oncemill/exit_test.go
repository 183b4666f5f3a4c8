package main

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRewordingKeepsADatabasesName(t *testing.T) {
	err := errors.New("adapters: open mysql://db/oncemill: oncemill: unavailable: set TablePrefix")
	assert.EqualError(t, rewordedError{err}, "open mysql://db/oncemill: unavailable: set --table-prefix")
}
