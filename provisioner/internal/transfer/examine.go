package transfer

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"
)

// examiners is how many files each side reads at once.
const examiners = 4

// foreignXattrs belong to a filesystem or to the node's security policy, and are not copied.
var foreignXattrs = []string{"system.*", "btrfs.*", "trusted.SGI_*", "security.selinux", "security.SMACK64*", "security.ima", "security.evm"}

func isCopied(xattr string) bool {
	matches := func(pattern string) bool {
		matched, _ := path.Match(pattern, xattr) // the patterns are well formed
		return matched
	}
	return strings.HasPrefix(xattr, "system.posix_acl_") || !slices.ContainsFunc(foreignXattrs, matches)
}

// finding is all that a copy must keep of one name.
type finding struct {
	Attributes attributes `json:"a"`
	// Extras sums ACLs, extended attributes and a link's target. Data sums a file's bytes.
	Extras digest `json:"x,omitempty"`
	Data   digest `json:"d,omitempty"`
	Stamp  stamp  `json:"s,omitzero"`
	// Fault says that nothing is known, and Damaged that only Data is not.
	Fault   bool `json:"f,omitempty"`
	Damaged bool `json:"e,omitempty"`

	err error
}

// examination answers verbExamine. Only the last one has the findings.
type examination struct {
	// Read is how many bytes the source has read since the one before.
	Read     int64
	Findings []finding
}

func (f finding) whole() bool { return !f.Fault && !f.Damaged }

func (f finding) sameData(spare finding) bool {
	return f.whole() && spare.whole() && f.Attributes.mayHoldSameData(spare.Attributes) && f.Data == spare.Data
}

func (f finding) sameMetadata(spare finding) bool {
	return !f.Fault && !spare.Fault && f.Attributes.keptBy(spare.Attributes) && f.Extras == spare.Extras
}

// examiner reads files on either side. It follows no link.
type examiner struct {
	memory []byte
	// fromMedium reads past the page cache.
	fromMedium bool
	// inUse says that a pod may be writing. Once none is, a source is read as rsync reads it,
	// through the cache, which may have what a dying disk has lost.
	inUse   bool
	stamper stamper
	// admit is told of the bytes that were read, and may delay or stop the next.
	admit func(context.Context, int64) error
}

func (e examiner) all(ctx context.Context, dir int, names []name) []finding {
	findings := make([]finding, len(names))
	var next atomic.Int64
	var workers sync.WaitGroup
	share := len(e.memory) / examiners
	for worker := range min(examiners, len(names)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(names)); i = next.Add(1) - 1 {
				findings[i] = e.one(ctx, dir, string(names[i]), e.memory[worker*share:][:share])
			}
		})
	}
	workers.Wait()
	return findings
}

func (e examiner) one(ctx context.Context, dir int, name string, buf []byte) finding {
	var st unix.Stat_t
	if err := errors.Join(context.Cause(ctx), unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
		return finding{Fault: true, err: err}
	}
	f := finding{Attributes: attributesOf(&st)}
	if f.Attributes.isFile() {
		return e.file(ctx, dir, name, buf)
	}
	// No call takes a directory and a name, and these files must not be opened.
	at := fmt.Sprintf("/proc/self/fd/%d/%s", dir, name)
	f.Extras, f.err = sumXattrs(buf,
		func(into []byte) (int, error) { return unix.Llistxattr(at, into) },
		func(xattr string, into []byte) (int, error) { return unix.Lgetxattr(at, xattr, into) })
	if f.err == nil && f.Attributes.kind() == unix.S_IFLNK {
		var n int
		n, f.err = unix.Readlinkat(dir, name, buf)
		f.Extras += digest(xxhash.Sum64(buf[:max(n, 0)]))
	}
	f.Fault = f.err != nil
	return f
}

// file takes every fact from one descriptor.
func (e examiner) file(ctx context.Context, dir int, name string, buf []byte) (f finding) {
	fd, st, err := openRegular(dir, name, unix.O_RDONLY, e.fromMedium)
	if err != nil {
		return finding{Fault: true, err: err}
	}
	defer closeFD(fd)
	f.Attributes, f.Stamp = attributesOf(&st), e.stamper.stamp(&st)
	f.Extras, err = sumXattrs(buf,
		func(into []byte) (int, error) { return unix.Flistxattr(fd, into) },
		func(xattr string, into []byte) (int, error) { return unix.Fgetxattr(fd, xattr, into) })
	if err != nil {
		return finding{Fault: true, err: err}
	}
	if e.inUse && f.Stamp != (stamp{}) && cleanAsRead(fd) != nil {
		f.Stamp = stamp{}
	}
	f.Data, f.err = e.sumData(ctx, fd, st.Size, buf)
	f.Damaged = f.err != nil
	return f
}

// cleanAsRead has the file's dirty pages written back before they are read. A dirty page can be
// written through mmap without a new ctime, and a clean one cannot, so every write is then either
// in what is read, or spoils the stamp. Waiting for them as fsync does would take the news of a
// failed write from the database that needs it, which a direct read does not.
func cleanAsRead(fd int) error {
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT); err != nil {
		return err
	}
	return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // for files that are read through the cache all the same
}

// openRegular opens for direct IO if asked, where the filesystem has that.
func openRegular(dir int, name string, access int, direct bool) (fd int, st unix.Stat_t, err error) {
	if fd, err = unix.Openat(dir, name, access|openFile, 0); err != nil {
		return -1, st, err
	}
	if err = unix.Fstat(fd, &st); err == nil && !attributesOf(&st).isFile() {
		err = errors.New("it is not a regular file any more")
	}
	if err != nil {
		closeFD(fd)
		return -1, st, err
	}
	if direct {
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT)
	}
	return fd, st, nil
}

func (e examiner) sumData(ctx context.Context, fd int, size int64, buf []byte) (sum digest, err error) {
	if e.fromMedium {
		// Some filesystems accept O_DIRECT, and serve some files from the cache all the same.
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
	}
	for at := int64(0); at < size; at += int64(len(buf)) {
		data, err := unix.Seek(fd, at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err == nil {
			at = data / stripe * stripe
		}
		n, err := readFile(fd, buf[:min(int64(len(buf)), roundUp(max(size-at, 1), stripe))], at, size)
		if err == nil {
			err = e.admit(ctx, int64(n))
		}
		if err != nil {
			return 0, err
		}
		sum += digestOf(buf[:n], at)
	}
	return sum, nil
}

// readFile fills buf, or as much of it as lies before size. Direct IO needs a
// buffer of whole sectors even then.
func readFile(fd int, buf []byte, at, size int64) (n int, err error) {
	for n < len(buf) && at+int64(n) < size {
		more, err := unix.Pread(fd, buf[n:], at+int64(n))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return n, err
		case more == 0:
			return n, errors.New("it has become shorter")
		default:
			n += more
		}
	}
	return n, nil
}

func sumXattrs(buf []byte, list func([]byte) (int, error), get func(string, []byte) (int, error)) (sum digest, err error) {
	const xattrMax = 64 << 10
	// The kernel allocates what it is offered, so ask for the size first.
	n, err := list(nil)
	if errors.Is(err, errors.ErrUnsupported) || err == nil && n == 0 {
		return 0, nil
	}
	if n, err = list(buf[:xattrMax]); err != nil {
		return 0, err
	}
	for xattr := range strings.FieldsFuncSeq(string(buf[:n]), func(r rune) bool { return r == 0 }) {
		if !isCopied(xattr) {
			continue
		}
		start := copy(buf, xattr+"\x00")
		n, err := get(xattr, buf[start:][:xattrMax])
		if err != nil {
			return 0, err
		}
		sum += digest(xxhash.Sum64(buf[:start+n]))
	}
	return sum, nil
}
