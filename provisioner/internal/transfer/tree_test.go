package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

const everyKindOfFile = `
mkdir -p dir/deep/er empty shared; head -c 1500000 /dev/urandom >dir/large; echo small >dir/deep/er/small; : >nothing
truncate -s 40M sparse; echo middle | dd of=sparse bs=1M seek=20 conv=notrunc status=none
ln dir/large twin; ln -s dir/large near; ln -s /etc/passwd far; ln -s ../../../.. up; ln -s nowhere dangling
mkfifo fifo; mknod char c 1 3; echo odd >$'new\nline\xff*'; echo dash >./-rf; mkdir dir/lost+found
echo tool >tool; chown 1234:5678 tool dir; chown -h 42:43 near; chmod 6755 tool; chmod 3770 shared; chmod 0 nothing
setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 tool
setfacl -m u:1234:rw dir/large; setfacl -d -m g:5678:rx shared; echo mask >masked; chmod 660 masked; setfacl -m m::r masked
setfattr -n user.note -v kept dir/large; setfattr -n user.rsync.%stat -v theirs dir; setfattr -h -n trusted.mark -v 1 near
setfattr -n user.long -v "$(printf %0500d 7)" dir/deep
touch -h -d '2001-02-03 04:05:06.789012345' near dir/deep twin; touch -d 1960-01-01 nothing; chown 7:8 .; chmod 2751 .
`

// describe lists a tree with other tools than the copy's own.
func describe(t testing.TB, dir string) string {
	t.Helper()
	return shell(t, dir, `export LC_ALL=C
		each() { find . -path ./lost+found -prune -o "$@" -print0 | sort -z; }
		each | xargs -0 stat -c '%N %F %a %u %g %y %t:%T'
		each -type f | xargs -0r stat -c '%n %s %h'
		each -type f | xargs -0r md5sum
		each | xargs -0 getfattr -hd -m '^(user|security.cap|system.posix|trusted.mark)' -e hex`)
}

func wantSameTree(t testing.TB, source, spare string) {
	t.Helper()
	if diff := cmp.Diff(describe(t, source), describe(t, spare)); diff != "" {
		t.Errorf("the spare differs from the source:\n%s", diff)
	}
}

func filesystem(t testing.TB, kind string) string {
	t.Helper()
	dir, _ := testdisk.Filesystem(t, kind, 320*mib, "")
	return dir
}

// onFaulty mounts ext4 on a disk that can be told to fail.
func onFaulty(t testing.TB) (string, testdisk.Faulty) {
	t.Helper()
	d := testdisk.NewFaulty(t, 32*mib, testdisk.Faults{})
	testdisk.Run(t, "", "mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0", d.Path)
	return testdisk.Mount(t, d.Path, t.TempDir(), "ext4", 0, ""), d
}

// settle waits until the files that were just written can be stamped.
func settle(t testing.TB) {
	set(t, &settling, 20*time.Millisecond)
	time.Sleep(2 * settling)
}

func TestTreeKeepsEveryKindOfFileAndAttribute(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		for _, c := range []struct{ from, to, fromDoor, toDoor string }{
			{"ext4", "xfs", "", string(discovery.NewDoor())},
			{"xfs", "ext4", string(discovery.NewDoor()), ""},
		} {
			source, spare := filesystem(t, c.from), filesystem(t, c.to)
			from, to := source+"/"+c.fromDoor, spare+"/"+c.toDoor
			shell(t, source, "mkdir -p lost+found "+from+"; cd "+from+everyKindOfFile)
			shell(t, spare, "mkdir -p lost+found; echo own >lost+found/2")
			report := copies.succeeds(t, openPair(t, source, spare), Order{Pass: Final, SourceDir: c.fromDoor, SpareDir: c.toDoor})
			wantSameTree(t, from, to)
			want(t, "Files", report.Files, 21)
			want(t, "what is in any lost+found", shell(t, spare, "find . -path '*lost+found/*'"), "./lost+found/2\n")
			want(t, "the sparse file's MiB", shell(t, to, "du -m sparse"), "1\tsparse\n")
		}
	})
}

func TestFinalPassTakesEveryChangeSinceTheWarmOne(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		source, spare := filesystem(t, "ext4"), filesystem(t, "ext4")
		shell(t, source, everyKindOfFile+`
			mkdir a b; echo aaa >a/f; echo bbb >b/f; echo old >hidden; echo one >parted; ln parted parted2; echo two >joined; cp -p joined joined2
			touch -d 2020-01-01 a/f b/f hidden`)
		settle(t)
		p := openPair(t, source, spare)
		copies.succeeds(t, p, Order{Pass: Warm})
		shell(t, source, `
			mv a c; mv b a; mv c b
			echo new | dd of=hidden conv=notrunc status=none; touch -d 2020-01-01 hidden
			cp -p parted2 x; mv x parted2; ln -f joined joined2
			rm -r dir/deep fifo near; echo file >dir/deep; mkdir fifo; ln -s other near; rm masked
			setfattr -x user.note twin; setfacl -b twin; chmod 600 sparse; echo more >added`)
		settle(t)
		copies.succeeds(t, p, Order{Pass: Final})
		wantSameTree(t, source, spare)
	})
}

func TestWriteThroughAnOldMappingIsNotMissed(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "btrfs", "tmpfs"} {
		t.Run(kind, func(t *testing.T) {
			source, spare := filesystem(t, kind), filesystem(t, "ext4")
			scribble(t, source+"/db", Range{0, mib})
			f, err := os.OpenFile(source+"/db", os.O_RDWR, 0)
			must(t, err)
			defer f.Close()
			mapped, err := unix.Mmap(int(f.Fd()), 0, mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			must(t, err)
			copy(mapped, "before")
			modified := shell(t, source, "stat -c %y db")
			settle(t)
			p := openPair(t, source, spare)
			route(locally).succeeds(t, p, Order{Pass: Warm})
			copy(mapped, "after!")
			must(t, unix.Munmap(mapped))
			if shell(t, source, "stat -c %y db") != modified {
				shell(t, source, "touch -d '"+modified+"' db")
			}
			route(locally).succeeds(t, p, Order{Pass: Final})
			wantSameTree(t, source, spare)
		})
	}
}

func dropCache(t testing.TB, file string) {
	t.Helper()
	shell(t, "", "sync -f "+file+"; dd status=none iflag=nocache count=0 if="+file)
}

// countReads adds up what is read from d from now on.
func countReads(d testdisk.Faulty) *atomic.Int64 {
	var read atomic.Int64
	d.Set(testdisk.Faults{Read: func(r testdisk.Range) syscall.Errno {
		read.Add(r.To - r.From)
		return 0
	}})
	return &read
}

func TestFinalPassReadsNothingThatTheWarmOneVerified(t *testing.T) {
	source, sourceDisk := onFaulty(t)
	spare, spareDisk := onFaulty(t)
	scribble(t, source+"/still", Range{0, 8 * mib})
	settle(t)
	p, readBack := openPair(t, source, spare), countReads(spareDisk)
	route(locally).succeeds(t, p, Order{Pass: Warm})
	want(t, "MiB read back in the warm pass", readBack.Swap(0)/mib, 8)
	dropCache(t, source+"/still")
	read := countReads(sourceDisk)
	report := route(locally).succeeds(t, p, Order{Pass: Final})
	want(t, "MiB read or copied", (read.Load()+readBack.Load()+report.BytesCopied)/mib, 0)
	want(t, "BytesVerified", report.BytesVerified, 8*mib)
}

func TestWhatWasVerifiedInAnotherEpochIsReadAgain(t *testing.T) {
	source, sourceDisk := onFaulty(t)
	scribble(t, source+"/still", Range{0, 8 * mib})
	settle(t)
	p := openPair(t, source, filesystem(t, "ext4"))
	route(locally).succeeds(t, p, Order{Pass: Warm, SourceEpoch: "before a crash"})
	dropCache(t, source+"/still")
	read := countReads(sourceDisk)
	route(locally).succeeds(t, p, Order{Pass: Final, SourceEpoch: "after it"})
	want(t, "MiB read", read.Load()/mib, 8)
}

func TestFilesThatFsckHasFoundAreCopied(t *testing.T) {
	for _, door := range []string{"", string(discovery.NewDoor())} {
		source, spare := filesystem(t, "ext4"), filesystem(t, "ext4")
		shell(t, source, "echo orphan >lost+found/12")
		route(locally).succeeds(t, openPair(t, source, spare), Order{Pass: Final, SpareDir: door})
		want(t, "the orphan", shell(t, spare+"/"+door, "cat lost+found/12"), "orphan\n")
	}
}

func TestSourceTreeIsNotWrittenTo(t *testing.T) {
	source, disk := onFaulty(t)
	shell(t, source, everyKindOfFile+"touch -h -a -d 2000-01-01 . dir dir/large near; sync -f .")
	settle(t)
	disk.Written()
	p := openPair(t, source, filesystem(t, "ext4"))
	route(locally).succeeds(t, p, Order{Pass: Warm})
	route(locally).succeeds(t, p, Order{Pass: Final})
	shell(t, source, "sync -f .")
	want(t, "bytes written to the source", disk.Written(), 0)
}

func TestDamagedFileIsNamedAndLosesOnlyItsBadPage(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		source, disk := onFaulty(t)
		spare, file := filesystem(t, "ext4"), "/dir/bad\xff"
		shell(t, source, "mkdir dir; echo fine >dir/good")
		scribble(t, source+file, Range{0, 3*mib + 100})
		shell(t, source, "chown 5:6 dir/bad*; setfattr -n user.note -v kept dir/bad*; mv dir/bad* bad")
		data, err := os.ReadFile(source + "/bad")
		must(t, err)
		dropCache(t, source+"/bad")
		must(t, os.Rename(source+"/bad", source+file))
		at := int64(bytes.Index(disk.Contents(t), data[mib:mib+page]))
		disk.Set(testdisk.Faults{ReadError: testdisk.Range{From: at + 512, To: at + 1024}})

		p := openPair(t, source, spare)
		copies.succeeds(t, p, Order{Pass: Warm})
		_ = copies.fails(t, p, Order{Pass: Final}, ErrUnreadable, `4096 bytes in 1 place: dir/bad\xff`)
		var done int64
		report := copies.succeeds(t, p, Order{Pass: Final, AllowUnreadable: true, Progress: func(p Progress) { done = p.Done }})
		want(t, "the progress counts the rescue", done > 3*mib, true)
		want(t, "what was lost", report.Unreadable.String(), `4096 bytes in 1 place: dir/bad\xff`)

		disk.Set(testdisk.Faults{})
		clear(data[mib : mib+page])
		info, err := os.Stat(source + file)
		must(t, err)
		must(t, errors.Join(os.WriteFile(source+file, data, 0), os.Chtimes(source+file, info.ModTime(), info.ModTime())))
		wantSameTree(t, source, spare)
	})
}

func TestFileThatOnlyTheCacheStillHasIsCopiedWhole(t *testing.T) {
	source, disk := onFaulty(t)
	spare := filesystem(t, "ext4")
	scribble(t, source+"/db", Range{0, mib})
	shell(t, source, "sync -f .")
	data, err := os.ReadFile(source + "/db")
	must(t, err)
	at := int64(bytes.Index(disk.Contents(t), data[:page]))
	disk.Set(testdisk.Faults{ReadError: testdisk.Range{From: at, To: at + page}})
	settle(t)
	p := openPair(t, source, spare)
	route(locally).succeeds(t, p, Order{Pass: Warm})
	route(locally).succeeds(t, p, Order{Pass: Final})
	wantSameTree(t, source, spare)
}

// A pass that shows no progress is given up, and a dying source is far slower than its spare.
func TestProgressGoesOnWhileOnlyTheSourceIsStillReading(t *testing.T) {
	set(t, &pulse, time.Millisecond)
	source, disk := onFaulty(t)
	scribble(t, source+"/db", Range{0, 8 * mib})
	settle(t)
	p := openPair(t, source, filesystem(t, "ext4"))
	route(locally).succeeds(t, p, Order{Pass: Warm, SourceEpoch: "before a crash"})
	dropCache(t, source+"/db")
	at := int64(bytes.Index(disk.Contents(t), []byte(shell(t, source, "dd if=db iflag=direct bs=4096 skip=2047 status=none"))))
	// The spare's reads are half of the progress, and the source's last page waits for more than that.
	beyondHalf, reached := context.WithTimeout(t.Context(), 20*time.Second)
	defer reached()
	disk.Set(testdisk.Faults{Read: func(r testdisk.Range) syscall.Errno {
		if r.From <= at && at < r.To {
			<-beyondHalf.Done()
		}
		return 0
	}})
	route(locally).succeeds(t, p, Order{Pass: Final, Progress: func(p Progress) {
		if p.Done > 4*mib && p.Done < 8*mib {
			reached()
		}
	}})
	want(t, "why the last page was given", beyondHalf.Err(), context.Canceled)
}

func TestUnreadableDirectoryIsNamed(t *testing.T) {
	source, disk := onFaulty(t)
	shell(t, source, "mkdir dir; echo lost >dir/a-name-to-find; echo fine >good")
	must(t, unix.Unmount(source, 0))
	var block int64
	_, err := fmt.Sscan(shell(t, "", "debugfs -R 'blocks dir' "+disk.Path+" 2>/dev/null"), &block)
	must(t, err)
	disk.Set(testdisk.Faults{ReadError: testdisk.Range{From: block * page, To: (block + 1) * page}})
	testdisk.Mount(t, disk.Path, source, "ext4", 0, "")
	spare := filesystem(t, "ext4")
	report := route(locally).succeeds(t, openPair(t, source, spare), Order{Pass: Final, AllowUnreadable: true})
	want(t, "what was lost", report.Unreadable.String(), "0 bytes in 1 place: dir")
	want(t, "the good file", shell(t, spare, "cat good"), "fine\n")
}

func TestTreeOnASpareThatLosesWritesFails(t *testing.T) {
	source := filesystem(t, "ext4")
	spare, disk := onFaulty(t)
	scribble(t, source+"/data", Range{0, 20 * mib})
	disk.Set(testdisk.Faults{Drops: testdisk.Range{From: 16 * mib, To: 24 * mib}})
	settle(t)
	p := openPair(t, source, spare)
	route(locally).succeeds(t, p, Order{Pass: Warm})
	_ = route(locally).fails(t, p, Order{Pass: Final}, ErrNotVerified, "data has other data")
}

func TestFullSpareFails(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		source := filesystem(t, "ext4")
		spare, _ := testdisk.Filesystem(t, "ext4", 8*mib, "")
		scribble(t, source+"/data", Range{0, 20 * mib})
		_ = copies.fails(t, openPair(t, source, spare), Order{Pass: Warm}, ErrSpareFull, "No space left")
	})
}

func TestNothingOutsideTheVolumesIsReadOrWritten(t *testing.T) {
	source, spare, outside := filesystem(t, "ext4"), filesystem(t, "ext4"), t.TempDir()
	door := string(discovery.NewDoor())
	from, to := source+"/"+door, spare+"/"+door
	shell(t, outside, `for i in $(seq 50); do echo "`+testdisk.Secret+`" >$i; done`)
	shell(t, source, `cp -r `+outside+` beside; mkdir `+door+`; cd `+door+`; mkdir below dir{1..3} trap
		for i in $(seq 50); do echo own | tee dir{1..3}/$i >trap/$i; done
		ln -s `+outside+` link1; ln -s ../beside link2; ln -s ../../../../../..`+outside+` link3`)
	shell(t, testdisk.Mount(t, "tmpfs", from+"/below", "tmpfs", 0, ""), "cp "+outside+"/1 .")
	shell(t, spare, "mkdir "+door+"; ln -s "+outside+" "+door+"/trap")
	before := describe(t, outside)

	var pod sync.WaitGroup
	running, stop := context.WithCancel(t.Context())
	defer pod.Wait()
	defer stop()
	pod.Go(func() {
		for i := 0; running.Err() == nil; i++ {
			_ = unix.Renameat2(0, fmt.Sprint(from, "/dir", i%3+1), 0, fmt.Sprint(from, "/link", i%3+1), unix.RENAME_EXCHANGE)
			time.Sleep(100 * time.Microsecond)
		}
	})
	p, order := openPair(t, source, spare), Order{Pass: Warm, SourceDir: door, SpareDir: door}
	for range 10 {
		route(locally).succeeds(t, p, order)
		want(t, "files with the secret", shell(t, spare, "grep -rl secret . || true; rm -rf "+door+"/{dir,link}?"), "")
	}
	stop()
	pod.Wait()
	order.Pass = Final
	route(locally).succeeds(t, p, order)
	must(t, unix.Unmount(from+"/below", 0))
	wantSameTree(t, from, to)
	want(t, "the directory outside", describe(t, outside), before)
}

// This holds for whichever path a program in the jail opens, and so for any rsync.
func TestSealedJailHoldsOnlyTheDoor(t *testing.T) {
	source, door, disk := filesystem(t, "ext4"), string(discovery.NewDoor()), testdisk.New(t, mib)
	shell(t, source, "echo beside >beside; mkdir "+door+"; cd "+door+"; echo own >own; cp -a "+disk.Path+" disk; ln -s ../beside up; ln -s /bin/sh tool; ln -s "+source+"/beside far")
	j, err := newJail(open(t, source, discovery.Peek).Fd(), door, forReading)
	must(t, err)
	defer j.close()
	must(t, j.seal())
	for file, wanted := range map[string]error{"own": nil, "disk": unix.EACCES, "up": unix.ENOENT, "tool": unix.ENOENT, "far": unix.ENOENT} {
		err := j.do(func() error {
			_, err := os.ReadFile(jailVolume + "/" + file)
			return err
		})
		if !errors.Is(err, wanted) {
			t.Errorf("reading %s gives %v, want %v", file, err, wanted)
		}
	}
	for _, file := range []string{jailVolume + "/own", "/new"} {
		if err := j.do(func() error { return os.WriteFile(file, nil, 0o600) }); !errors.Is(err, unix.EROFS) {
			t.Errorf("writing %s gives %v", file, err)
		}
	}
}

func TestDoorThatIsALinkOrAPathIsRefused(t *testing.T) {
	source, spare, door := filesystem(t, "ext4"), filesystem(t, "ext4"), string(discovery.NewDoor())
	must(t, errors.Join(os.Symlink(t.TempDir(), source+"/"+door), os.Symlink(t.TempDir(), spare+"/"+door)))
	p := openPair(t, source, spare)
	_ = route(locally).fails(t, p, Order{Pass: Final, SourceDir: door}, nil, "not a directory")
	_ = route(locally).fails(t, p, Order{Pass: Final, SpareDir: door}, nil, "not a directory")
	_ = route(locally).fails(t, p, Order{Pass: Final, SpareDir: ".."}, nil, "not a door")
}

func TestTreeThatIsPausedAgainAndAgainEndsEqual(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		source, spare := filesystem(t, "ext4"), filesystem(t, "ext4")
		shell(t, source, everyKindOfFile+"rm sparse")
		settle(t)
		p := openPair(t, source, spare)
		for _, step := range []Step{StepComparing, StepCopying, StepVerifying, StepComparing} {
			for _, after := range []int64{0, 1, mib} {
				ctx, pause := context.WithCancel(t.Context())
				_, err := copies(ctx, t, p, Order{Pass: Final, Progress: func(p Progress) {
					if p.Step == step && p.Done >= after {
						pause()
					}
				}})
				if paused := ctx.Err() != nil; paused != Interrupted(err) || !paused && err != nil {
					t.Fatalf("paused is %v at %s, and the error %v", paused, step, err)
				}
				pause()
			}
		}
		copies.succeeds(t, p, Order{Pass: Final})
		wantSameTree(t, source, spare)
		must(t, errors.Join(p.source.Close(), p.spare.Close(), unix.Unmount(source, 0), unix.Unmount(spare, 0)))
	})
}

func TestTreeKeepsToTheBandwidthCap(t *testing.T) {
	source, limiter := filesystem(t, "ext4"), cleaner.NewLimiter()
	scribble(t, source+"/data", Range{0, 16 * mib})
	limiter.SetRate(1)
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	var done int64
	_, err := locally(ctx, t, openPair(t, source, filesystem(t, "ext4")), Order{Pass: Warm, Limiter: limiter, Progress: func(p Progress) { done = max(done, p.Done) }})
	if !Interrupted(err) || done > 4*mib {
		t.Errorf("%d bytes were copied, and the error is %v", done, err)
	}
}

func TestPathsInAReportAreFewAndShort(t *testing.T) {
	var u Unreadable
	for range 1000 {
		u.addPath(strings.Repeat("\x1b", 4000), 2)
	}
	text := u.String()
	if len(text) > 32<<10 || strings.Contains(text, "\x1b") || !strings.HasPrefix(text, "2000 bytes in 1000 places") {
		t.Errorf("the report has %d bytes, and begins %.40q", len(text), text)
	}
}
