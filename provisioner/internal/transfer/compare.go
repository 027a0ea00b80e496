package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/medium"
)

// purpose is what a comparison does about a difference. All stamp the files that are equal.
type purpose int

const (
	toStamp purpose = iota // nothing
	toPrune                // removes the spare's file, if rsync might take it for a good one
	toProve                // fails, unless the source is unreadable there
)

// comparison walks the source and the spare together.
type comparison struct {
	*treeCopy
	purpose purpose
	// steps lead to the present directory.
	steps  []string
	report Report
}

func (c *comparison) pathOf(n name) string { return path.Join(".", path.Join(c.steps...), string(n)) }

// directory compares the subdirectory n of parent, or for no name parent itself.
func (c *comparison) directory(ctx context.Context, parent int, n name) error {
	enter, step := request{Verb: verbEnter}, "."
	if n != nil {
		enter.Names, step = []name{n}, string(n)
	}
	dir, err := unix.Openat(parent, step, openDirectory, 0)
	if err != nil {
		return c.spareFault(n, err)
	}
	defer closeFD(dir)
	var theirs finding
	switch err := c.wire.ask(enter, &theirs); {
	case err != nil:
		return err
	case theirs.Fault && n == nil:
		return fmt.Errorf("%w: its top directory does not open", ErrSourceDead)
	case theirs.Fault:
		c.lose(n, 0)
		return nil
	}
	c.steps = append(c.steps, step)
	defer func() { c.steps = c.steps[:len(c.steps)-1] }()
	if err := c.contents(ctx, dir); err != nil {
		return err
	}
	if c.purpose == toProve && !theirs.sameMetadata(c.examiner.one(ctx, dir, ".", c.examiner.memory)) {
		return c.differs(nil, "has other attributes")
	}
	return c.wire.send(request{Verb: verbLeave})
}

func (c *comparison) contents(ctx context.Context, dir int) error {
	var found int64
	for {
		var l listing
		if err := c.wire.ask(request{Verb: verbList}, &l); err != nil {
			return err
		}
		if len(l.Entries) > maxListing || slices.ContainsFunc(l.Entries, func(e entry) bool { return !e.Name.valid() }) {
			return fmt.Errorf("%w: a listing has a name that no file can have", ErrProtocol)
		}
		present, subdirectory, err := c.entries(ctx, dir, l.Entries)
		found, l.Entries = found+present, nil
		if err == nil && subdirectory != nil {
			err = c.directory(ctx, dir, subdirectory)
		}
		switch {
		case err != nil:
			return err
		case l.Fault && len(c.steps) == 1 && found == 0 && c.purpose == toPrune:
			return fmt.Errorf("%w: its top directory cannot be listed", ErrSourceDead)
		case l.Fault:
			c.lose(nil, 0)
			return nil
		case l.End:
			return c.holdsNoMore(ctx, dir, found)
		}
	}
}

// isSparesOwn tells the one name that the spare may have beside the source's.
func (c *comparison) isSparesOwn(n string) bool {
	return len(c.steps) == 1 && c.order.SpareDir == "" && n == lostAndFound
}

func (c *comparison) holdsNoMore(ctx context.Context, dir int, found int64) error {
	if c.purpose != toProve {
		return nil
	}
	err := eachName(ctx, dir, func(child string) {
		if !c.isSparesOwn(child) {
			found--
		}
	})
	if err != nil {
		return c.spareFault(nil, err)
	}
	if found != 0 {
		return c.differs(nil, "holds files that the source lacks")
	}
	return nil
}

// entries settles what lstat can, and has the rest examined. It counts the names that the spare has.
func (c *comparison) entries(ctx context.Context, dir int, entries []entry) (present int64, subdirectory name, err error) {
	var doubtful []name
	for i, e := range entries {
		var st unix.Stat_t
		err := unix.Fstatat(dir, string(e.Name), &st, unix.AT_SYMLINK_NOFOLLOW)
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return 0, nil, c.spareFault(e.Name, err)
		}
		if err == nil && !c.isSparesOwn(string(e.Name)) {
			present++
		}
		c.report.Files++
		switch ours := attributesOf(&st); {
		case e.Fault:
			c.lose(e.Name, 0)
		case e.Attributes.isDir() && i < len(entries)-1:
			return 0, nil, fmt.Errorf("%w: a listing goes on after a directory", ErrProtocol)
		case e.Attributes.isDir() && ours.isDir():
			subdirectory = e.Name
		case e.Stamp.isOn(&st) && e.Attributes.keptBy(ours):
			c.report.BytesVerified += ours.Size
			c.advance(ours.Size)
		case c.purpose == toPrune && mustGo(e, &st):
			if err := c.remove(dir, e.Name); err != nil {
				return 0, nil, err
			}
		case c.purpose == toProve, ours.isFile() && e.Attributes.mayHoldSameData(ours):
			doubtful = append(doubtful, e.Name)
		}
	}
	return present, subdirectory, c.examine(ctx, dir, doubtful)
}

// mustGo tells a spare's file that is outdated, and whose room its new copy may need,
// or that has several names: rsync does not part names that the source has parted.
func mustGo(e entry, spare *unix.Stat_t) bool {
	ours := attributesOf(spare)
	if ours.Mode == 0 || ours.isDir() {
		return false
	}
	return spare.Nlink > 1 || !e.Attributes.mayHoldSameData(ours)
}

// examine has both sides read at the same time.
func (c *comparison) examine(ctx context.Context, dir int, names []name) error {
	if len(names) == 0 {
		return nil
	}
	if err := c.wire.send(request{Verb: verbExamine, Names: names}); err != nil {
		return err
	}
	ours := c.examiner.all(ctx, dir, names)
	var theirs []finding
	for len(theirs) == 0 {
		var answer examination
		if err := c.wire.receive(&answer); err != nil {
			return err
		}
		theirs = answer.Findings
		c.advanceOneSide(max(answer.Read, 0))
	}
	if len(theirs) != len(names) {
		return fmt.Errorf("%w: %d findings for %d names", ErrProtocol, len(theirs), len(names))
	}
	for i, n := range names {
		if err := c.judge(ctx, dir, n, theirs[i], ours[i]); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) judge(ctx context.Context, dir int, n name, theirs, ours finding) error {
	missing := errors.Is(ours.err, unix.ENOENT)
	// rsync also gives up on a file that fails only now and then.
	givenUp := c.leftOut != "" && theirs.Attributes.isFile() && !theirs.sameData(ours)
	needsRescue := theirs.Damaged || givenUp
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case ours.err != nil && !missing:
		return c.spareFault(n, ours.err)
	case theirs.sameData(ours) && theirs.sameMetadata(ours):
		c.report.BytesVerified += ours.Attributes.Size
		return c.stamp(dir, n, theirs.Stamp)
	case c.purpose == toPrune && !theirs.sameData(ours):
		return c.remove(dir, n)
	case c.purpose != toProve:
		return nil
	case needsRescue && ours.Attributes.isFile():
		return c.rescue(ctx, dir, n, theirs)
	case !theirs.whole():
		c.lose(n, theirs.Attributes.Size)
		return nil
	case missing:
		return c.differs(n, "is missing")
	case theirs.Data != ours.Data:
		return c.differs(n, "has other data")
	}
	return c.differs(n, "has other attributes")
}

func (c *comparison) stamp(dir int, n name, s stamp) error {
	if s == (stamp{}) {
		return nil
	}
	return c.setTimes(dir, n, s.asTime(), unix.Timespec{Nsec: unix.UTIME_OMIT})
}

func (c *comparison) setTimes(dir int, n name, accessed, modified unix.Timespec) error {
	return c.spareFault(n, unix.UtimesNanoAt(dir, string(n), []unix.Timespec{accessed, modified}, unix.AT_SYMLINK_NOFOLLOW))
}

func (c *comparison) remove(dir int, n name) error {
	return c.spareFault(n, unix.Unlinkat(dir, string(n), 0))
}

// rescue copies a damaged file as if it were a device, and so loses only its bad pages.
func (c *comparison) rescue(ctx context.Context, dir int, n name, theirs finding) error {
	var shape Shape
	if err := c.wire.ask(request{Verb: verbOpen, Names: []name{n}}, &shape); err != nil {
		return err
	}
	if shape != (Shape{Size: theirs.Attributes.Size, Sector: page}) || shape.Size < 0 {
		return c.differs(n, "has changed on the source")
	}
	fd, _, err := openRegular(dir, string(n), unix.O_RDWR, true)
	if err != nil {
		return c.spareFault(n, err)
	}
	defer closeFD(fd)
	file := medium.Medium{Fd: fd, Size: roundUp(shape.Size, page), Block: page}
	if err := errors.Join(unix.Ftruncate(fd, 0), unix.Ftruncate(fd, file.Size)); err != nil {
		return c.spareFault(n, err)
	}
	var told int64
	order := Order{SpareIsZero: true, Limiter: c.order.Limiter, Progress: func(p Progress) {
		c.advance(p.Done - told)
		told = p.Done
	}}
	rescued, err := copyBlocks(ctx, c.wire, greeting{Shape: shape}, file, order)
	if err != nil {
		return fmt.Errorf("%s: %w", shown(c.pathOf(n)), err)
	}
	modified := unix.Timespec{Sec: theirs.Attributes.Sec, Nsec: theirs.Attributes.Nsec}
	if err := errors.Join(c.spareFault(n, unix.Ftruncate(fd, shape.Size)), c.setTimes(dir, n, modified, modified)); err != nil {
		return err
	}
	c.report.BytesVerified += shape.Size - rescued.Unreadable.Bytes
	if rescued.Unreadable.Count > 0 {
		c.lose(n, rescued.Unreadable.Bytes)
	} else if !theirs.sameMetadata(c.examiner.one(ctx, dir, string(n), c.examiner.memory)) {
		return c.differs(n, "has other attributes")
	}
	return nil
}

// lose counts only once the source is at rest.
func (c *comparison) lose(n name, bytes int64) {
	if c.purpose == toProve {
		c.report.Unreadable.addPath(c.pathOf(n), bytes)
	}
}

func (c *comparison) differs(n name, how string) error {
	if c.leftOut != "" {
		return fmt.Errorf("%w: %s %s; %s", ErrIncomplete, shown(c.pathOf(n)), how, c.leftOut)
	}
	return fmt.Errorf("%w: %s %s", ErrNotVerified, shown(c.pathOf(n)), how)
}

func (c *comparison) spareFault(n name, err error) error {
	if err == nil {
		return nil
	}
	return spareFault(fmt.Errorf("%s: %w", shown(c.pathOf(n)), err))
}

// eachName lists a directory in bounded memory.
func eachName(ctx context.Context, parent int, visit func(child string)) error {
	fd, err := unix.Openat(parent, ".", openDirectory, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), "a directory")
	defer dir.Close()
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(1)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		visit(names[0])
	}
	return context.Cause(ctx)
}
