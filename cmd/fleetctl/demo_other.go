//go:build !linux

package main

import (
	"context"
	"errors"
)

func (a *app) runDemo(context.Context, demoFlags) error {
	return errors.New("the demo runs real nodes, which need Linux")
}
