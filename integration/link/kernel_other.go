//go:build !linux

package link

import (
	"errors"
	"os"
)

// Do needs Linux.
func (End) Do(func() error) error { return errors.ErrUnsupported }

func newNamespace() (*os.File, error)  { return nil, errors.ErrUnsupported }
func openTUN(string) (*os.File, error) { return nil, errors.ErrUnsupported }
