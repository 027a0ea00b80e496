package transfer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// grace is how long the source may take to answer once nobody waits for it.
const grace = 500 * time.Millisecond

// abandonable runs work that only reads the source, and leaves it behind if it
// hangs after ctx has ended. So work has a descriptor, and buffers, of its own.
func abandonable[A any](ctx context.Context, source *discovery.Opened, work func(fd int) (A, error)) (none A, err error) {
	fd, err := unix.FcntlInt(uintptr(source.Fd()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return none, fmt.Errorf("cannot hold the source: %w", err)
	}
	waiting, answered := context.WithCancel(ctx)
	var answer A
	call := kernel.Start(func() (err error) {
		defer answered()
		defer closeFD(fd)
		answer, err = work(fd)
		return err
	})
	<-waiting.Done()
	err, ended := call.Within(call.Elapsed() + grace)
	switch {
	case ended && err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return none, stopped(ctx)
	}
	return none, call.Wait()
}

// closeFD closes a descriptor whose writes, if any, are flushed by other means.
func closeFD(fd int) { _ = unix.Close(fd) }

// sender answers the requests of the spare's side.
type sender struct {
	wire   *wire
	order  SendOrder
	source *discovery.Opened
	blocks *blockReader
	// written is a device's count of writes when its final pass began.
	written discovery.Written
	// tree is nil for a device.
	tree *treeReader
}

// send is the source's side of a copy. It closes conn.
func send(ctx context.Context, conn net.Conn, source *discovery.Opened, o SendOrder) error {
	s := &sender{wire: newWire(conn), order: o, source: source}
	defer s.wire.close()
	defer context.AfterFunc(ctx, s.wire.close)()
	_, err := abandonable(ctx, source, func(fd int) (struct{}, error) { return struct{}{}, s.run(ctx, fd) })
	if err != nil && !Interrupted(err) {
		s.wire.conclude(err)
	}
	return err
}

func (s *sender) run(ctx context.Context, fd int) error {
	if s.source.Access() == discovery.Erase {
		return errors.New("the source was opened for writing")
	}
	memory, release, err := medium.Buffers(readAhead*pieceSize, true)
	if err != nil {
		return err
	}
	defer release()
	s.blocks = &blockReader{memory: memory, limiter: s.order.Limiter}
	v := s.source.Volume()
	hello := greeting{Version: wireVersion, Pass: s.order.Pass, Shape: ShapeOf(v), Identity: xxhash.Sum64String(v.Identity.String())}
	if hello.Shape.Mounted {
		return s.serveTree(ctx, fd, hello)
	}
	if s.blocks.medium, err = medium.OfDevice(fd); err != nil {
		return fmt.Errorf("%w: %w", ErrSourceDead, err)
	}
	hello.Shape.Size, hello.Shape.Sector = s.blocks.medium.Size, s.blocks.medium.Block
	if s.order.Pass == Final {
		// What its last user left in the cache must not count as a later write. If that fails, so do the reads.
		_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
		s.written = s.source.Written()
	}
	hello.Written = s.written
	return s.serve(ctx, hello)
}

func (s *sender) serve(ctx context.Context, hello greeting) error {
	err := s.wire.send(hello)
	for err == nil {
		var r request
		if err := s.wire.receive(&r); err != nil || r.Verb == verbDone {
			return err
		}
		err = s.answer(ctx, r)
	}
	return err
}

func (s *sender) answer(ctx context.Context, r request) error {
	switch {
	case r.Verb == verbRead:
		return s.blocks.stream(ctx, s.wire, r)
	case r.Verb == verbRecheck:
		if err := s.source.Recheck(); err != nil {
			return fmt.Errorf("the source was not at rest: %w", err)
		}
		if s.source.Written().MovedSince(s.written) {
			return ErrSourceWritten
		}
		return s.wire.send(struct{}{})
	case s.tree == nil:
		return fmt.Errorf("%w: a device was asked to %.16q", ErrProtocol, r.Verb)
	}
	return s.answerForTree(ctx, r)
}
