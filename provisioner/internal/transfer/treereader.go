package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// maxDepth is more than rsync's longest path allows.
const maxDepth = unix.PathMax / 2

// treeReader shows a mounted source to the spare's side, one directory at a time.
type treeReader struct {
	jail     *jail
	order    SendOrder
	examiner examiner
	// entered leads from the top to the present directory.
	entered []*os.File
	// damaged is the file that verbRead reads, or -1.
	damaged int
	// hidesLostAndFound leaves out the filesystem's own, unless fsck has put the tenant's files there.
	hidesLostAndFound bool
}

func (s *sender) serveTree(ctx context.Context, fd int, hello greeting) error {
	j, err := newJail(fd, s.order.SourceDir, forReading)
	if err != nil {
		return err
	}
	defer j.close()
	s.tree = &treeReader{jail: j, order: s.order, damaged: -1}
	s.tree.examiner = examiner{memory: s.blocks.memory, inUse: s.order.Pass == Warm, stamper: newStamper(j.top, s.order.SourceEpoch), admit: s.order.Limiter.Wait}
	defer s.tree.close()
	s.tree.hidesLostAndFound = s.order.SourceDir == "" && isEmptyDirectory(ctx, j.top, lostAndFound)
	hello.HidesLostAndFound = s.tree.hidesLostAndFound
	if s.source.Volume().Mount.Root == "/" {
		hello.Used, _ = spaceInUse(fd) // it only scales the progress
	}
	return s.serve(ctx, hello)
}

func isEmptyDirectory(ctx context.Context, parent int, step string) bool {
	dir, err := unix.Openat(parent, step, openDirectory, 0)
	if err != nil {
		return false
	}
	defer closeFD(dir)
	empty := true
	err = eachName(ctx, dir, func(string) { empty = false })
	return empty && err == nil
}

func (t *treeReader) close() {
	closeFD(t.damaged)
	for _, dir := range t.entered {
		_ = dir.Close()
	}
}

func (t *treeReader) here() *os.File { return t.entered[len(t.entered)-1] }

// allows reports whether the request names only what is in the present directory.
func (t *treeReader) allows(r request) bool {
	if len(r.Names) > maxListing || slices.ContainsFunc(r.Names, func(n name) bool { return !n.valid() }) {
		return false
	}
	inside := len(t.entered) > 0
	switch r.Verb {
	case verbRsync:
		return true
	case verbEnter:
		return len(r.Names) == min(len(t.entered), 1) && len(t.entered) <= maxDepth
	case verbOpen:
		return inside && len(r.Names) == 1
	case verbList, verbExamine, verbLeave:
		return inside
	}
	return false
}

func (s *sender) answerForTree(ctx context.Context, r request) (err error) {
	t := s.tree
	if !t.allows(r) {
		return fmt.Errorf("%w: it asked to %.16q out of turn", ErrProtocol, r.Verb)
	}
	var answer any
	switch r.Verb {
	case verbRsync:
		return serveRsync(ctx, t.jail, s.wire, t.order.Limiter)
	case verbLeave:
		_ = t.here().Close()
		t.entered = t.entered[:len(t.entered)-1]
		return nil
	case verbEnter:
		answer, err = t.enter(ctx, r.Names)
	case verbList:
		answer, err = t.list()
	case verbExamine:
		answer, err = t.examine(ctx, s.wire, r.Names)
	case verbOpen:
		answer, err = t.open(r.Names[0], s.blocks)
	}
	if err != nil {
		return err
	}
	return s.wire.send(answer)
}

// excuse passes over damage, and whatever a running pod may cause. Anything else,
// such as a lack of memory, must not count as lost data.
func (t *treeReader) excuse(what string, err error) error {
	if err == nil || t.order.Pass == Warm || isDamage(err) {
		return nil
	}
	return fmt.Errorf("cannot read %s on the source: %w", shown(what), err)
}

// enter stays where it is if the finding is a fault.
func (t *treeReader) enter(ctx context.Context, names []name) (finding, error) {
	parent, step := t.jail.top, "."
	if len(names) > 0 {
		parent, step = int(t.here().Fd()), string(names[0])
	}
	fd, err := unix.Openat(parent, step, openDirectory, 0)
	if err != nil {
		return finding{Fault: true}, t.excuse(step, err)
	}
	f := t.examiner.one(ctx, fd, ".", t.examiner.memory)
	if f.Fault {
		closeFD(fd)
	} else {
		t.entered = append(t.entered, os.NewFile(uintptr(fd), step))
	}
	return f, t.excuse(step, f.err)
}

func (t *treeReader) list() (l listing, err error) {
	dir, atTop := t.here(), len(t.entered) == 1
	for len(l.Entries) < maxListing {
		names, err := dir.Readdirnames(1)
		if errors.Is(err, io.EOF) {
			l.End = true
			return l, nil
		} else if err != nil {
			l.End, l.Fault = true, true
			return l, t.excuse(dir.Name(), errors.Unwrap(err))
		}
		if atTop && t.hidesLostAndFound && names[0] == lostAndFound {
			continue
		}
		var st unix.Stat_t
		e := entry{Name: name(names[0])}
		if err = unix.Fstatat(int(dir.Fd()), names[0], &st, unix.AT_SYMLINK_NOFOLLOW); err == nil {
			e.Attributes, e.Stamp = attributesOf(&st), t.examiner.stamper.stamp(&st)
		}
		e.Fault = err != nil
		l.Entries = append(l.Entries, e)
		if err := t.excuse(names[0], err); err != nil || e.Attributes.isDir() {
			return l, err
		}
	}
	return l, nil
}

// pulse is how often a source that reads for long says how far it has come. Tests lower it.
var pulse = time.Second

func (t *treeReader) examine(ctx context.Context, w *wire, names []name) (last examination, err error) {
	var read atomic.Int64
	counting, found := t.examiner, make(chan []finding)
	counting.admit = func(ctx context.Context, bytes int64) error {
		read.Add(bytes)
		return t.examiner.admit(ctx, bytes)
	}
	go func() { found <- counting.all(ctx, int(t.here().Fd()), names) }()
	for last.Findings == nil {
		select {
		case last.Findings = <-found:
		case <-time.After(pulse):
			_ = w.send(examination{Read: read.Swap(0)}) // if this fails, so does the last answer
		}
	}
	for i, f := range last.Findings {
		if err := t.excuse(string(names[i]), f.err); err != nil {
			return last, err
		}
	}
	last.Read = read.Load()
	return last, context.Cause(ctx)
}

// open has blocks read a damaged file, past the cache, which would read ahead into the damage.
func (t *treeReader) open(file name, blocks *blockReader) (Shape, error) {
	fd, st, err := openRegular(int(t.here().Fd()), string(file), unix.O_RDONLY, true)
	if err != nil {
		return Shape{}, fmt.Errorf("cannot open %s on the source again: %w", shown(string(file)), err)
	}
	closeFD(t.damaged)
	t.damaged = fd
	blocks.medium, blocks.isFile = medium.Medium{Fd: fd, Size: st.Size, Block: page}, true
	return Shape{Size: st.Size, Sector: page}, nil
}
