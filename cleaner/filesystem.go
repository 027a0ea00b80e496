package cleaner

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/freespace"
	"github.com/diskwarden/diskwarden/cleaner/internal/rootdir"
	"github.com/diskwarden/diskwarden/cleaner/internal/tree"
	"github.com/diskwarden/diskwarden/discovery"
)

// RootState is the owner, mode, flags, project and extended attributes of a
// filesystem volume's top directory. It is comparable, and its JSON form is a
// released format.
type RootState = rootdir.State

// ReadRoot records the top directory as the admin made it. For a device it
// gives the zero RootState.
func ReadRoot(v *discovery.Opened) (RootState, error) {
	if !v.Volume().Identity.IsFilesystem() {
		return RootState{}, nil
	}
	dir, err := tree.Reopen(v.Fd())
	if err != nil {
		return RootState{}, err
	}
	defer tree.Close(dir)
	state, err := rootdir.Read(dir)
	state.NoLostAndFound = err == nil && expectsLostAndFound(*v.Volume().Mount) && lacksLostAndFound(dir)
	return state, err
}

func lacksLostAndFound(dir int) bool {
	return errors.Is(unix.Fstatat(dir, tree.LostAndFound, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT)
}

// expectsLostAndFound holds where mkfs makes one.
func expectsLostAndFound(m discovery.Mount) bool {
	return m.Root == "/" && slices.Contains([]string{"ext2", "ext3", "ext4"}, m.Type)
}

func wipeFilesystem(ctx context.Context, j *job) (Report, error) {
	// Unlike a device, a directory is not held exclusively since it was opened.
	if err := j.volume.Recheck(); err != nil {
		return Report{}, err
	}
	root, err := tree.Reopen(j.volume.Fd())
	if err != nil {
		return Report{}, err
	}
	defer tree.Close(root)
	w := filesystemWipe{j, root, *j.volume.Volume().Mount, Report{Method: "Unlink", Level: LevelUnlinked, Verify: VerifyFull}}
	if err := j.watched(ctx, w.run); err != nil {
		return Report{}, err
	}
	return w.report, nil
}

type filesystemWipe struct {
	*job
	root   int
	mount  discovery.Mount
	report Report
}

func (w *filesystemWipe) run(ctx context.Context) (err error) {
	// If the top directory was never recorded, a lost+found that is missing now is not
	// made again, because it stops some databases from starting.
	noLostAndFound := w.plan.Root.NoLostAndFound || w.plan.Root == RootState{} && lacksLostAndFound(w.root)
	w.begin(StepRemoving, 0, 0)
	w.report.Files, err = tree.Empty(ctx, w.root, func(files int64) {
		w.update(func(p *Progress) { p.Files = max(p.Files, files) })
	})
	if err != nil {
		return err
	}
	// The top directory is restored before anything is created in it, so that nothing
	// inherits the tenant's attributes.
	changed, err := rootdir.Restore(w.root, w.plan.Root, rootdir.Kind{Whole: w.mount.Root == "/", Memory: w.mount.Type == "tmpfs"})
	if err != nil {
		return err
	}
	if changed != "" {
		w.notify(NoticeRootReset, changed)
	}
	if w.plan.FreeSpace {
		if err := w.overwriteFreeSpace(ctx); err != nil {
			return err
		}
	}
	if expectsLostAndFound(w.mount) && !noLostAndFound {
		// The old lost+found was removed with the rest, since a tenant can hide data there
		// too.
		if err := unix.Mkdirat(w.root, tree.LostAndFound, 0o700); err != nil {
			return fmt.Errorf("cannot make a new %s: %w", tree.LostAndFound, err)
		}
	}
	if err := w.sync(); err != nil {
		return fmt.Errorf("cannot flush the filesystem: %w", err)
	}
	w.step(StepVerifying)
	found, err := tree.Leftover(w.root)
	if err == nil && found != "" {
		err = fmt.Errorf("%w: %s is still there; is something writing to the volume?", ErrNotVerified, found)
	}
	return err
}

// sync makes the removals survive a crash.
func (w *filesystemWipe) sync() error {
	// XFS logs changes in order and the top directory changed last, so there is
	// no need to wait for the dirty data of neighbours.
	if w.mount.Type != "xfs" {
		if err := unix.Syncfs(w.root); err != nil {
			return err
		}
	}
	// Before Linux 5.8, syncfs reports no write errors.
	return unix.Fsync(w.root)
}

func (w *filesystemWipe) overwriteFreeSpace(ctx context.Context) error {
	volume := w.volume.Volume()
	if len(volume.Stack) == 0 {
		w.notify(NoticeFreeSpaceSkipped, fmt.Sprintf("free space was not overwritten: no block device is seen below this %s filesystem", w.mount.Type))
		return nil
	}
	verify := w.plan.Settings.Verify != VerifyNone
	total := volume.Size
	if verify {
		total *= 2
	}
	w.begin(StepFreeSpace, 0, total)
	filler := freespace.Filler{Admit: w.plan.Limiter.Wait, Done: w.advance}
	defer filler.Release()
	written, err := filler.Fill(ctx, w.root)
	if err != nil {
		return fmt.Errorf("cannot overwrite the free space: %w", err)
	}
	w.report.Method, w.report.Level, w.report.BytesWiped = "Unlink+FreeSpace", LevelFreeSpaceOverwritten, written
	if !verify {
		w.report.Verify = VerifyNone
		return nil
	}
	w.begin(StepVerifying, total-written, total)
	if err := filler.Verify(ctx); err != nil {
		return mismatchMeans(err, "the device lost a write to its free space, in the filler file")
	}
	w.report.BytesVerified = written
	return nil
}
