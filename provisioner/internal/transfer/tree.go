package transfer

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

type treeReader struct{}

func fillTree(context.Context, *wire, greeting, *discovery.Opened, Order) (Report, error) {
	return Report{}, errors.ErrUnsupported
}
func (s *sender) serveTree(context.Context, int, greeting) error { return errors.ErrUnsupported }
func (s *sender) answerForTree(context.Context, request) error   { return errors.ErrUnsupported }
func spaceBelow(context.Context, int, string) (int64, error)     { return 0, errors.ErrUnsupported }
func readFile(fd int, buf []byte, at int64) (int, error)         { return unix.Pread(fd, buf, at) }
