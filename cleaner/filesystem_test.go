package cleaner

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// smallest is the least that each mkfs accepts, or a little more.
var smallest = map[string]int64{"ext4": 32 * mib, "xfs": 300 * mib, "btrfs": 128 * mib, "tmpfs": 0}

func onEach(t *testing.T, kinds string, test func(t *testing.T, root string, d testdisk.Disk)) {
	for kind := range strings.FieldsSeq(kinds) {
		t.Run(kind, func(t *testing.T) {
			root, d := testdisk.Filesystem(t, kind, smallest[kind], "")
			test(t, root, d)
		})
	}
}

const everyKind = "ext4 xfs btrfs tmpfs"

func wantEmpty(t testing.TB, root string) {
	t.Helper()
	want(t, "listing", shell(t, root, "find . -mindepth 1 ! -path ./lost+found"), "")
}

func readRoot(t *testing.T, root string) RootState {
	t.Helper()
	state, err := with(t, root, discovery.Peek, ReadRoot)
	must(t, err)
	return state
}

// bind makes a volume of a new directory in the filesystem at root.
func bind(t *testing.T, root, name string) string {
	t.Helper()
	must(t, os.Mkdir(filepath.Join(root, name), 0o755))
	return testdisk.Mount(t, filepath.Join(root, name), t.TempDir(), "", unix.MS_BIND, "")
}

func TestWhateverATenantLeavesIsRemoved(t *testing.T) {
	onEach(t, everyKind, func(t *testing.T, root string, _ testdisk.Disk) {
		outside := t.TempDir()
		shell(t, outside, "echo keep >file")
		shell(t, root, `
			mkdir -p a/b/c locked closed lost+found/x; touch a/b/c/f locked/f closed/f lost+found/x/f immutable log
			touch -- -rf ' ' ... "$(printf 'new\nline')" "$(printf '\377\033')" "$(printf '%0255d' 0)"
			mkfifo fifo locked/fifo; mknod null c 1 3; ln a/b/c/f hard
			ln -s `+outside+` dirlink; ln -s `+outside+`/file locked/link; ln -s loop loop
			chmod 0 closed/f closed; chattr +i immutable locked/f locked lost+found; chattr +a log a/b`)
		must(t, unix.Mknod(root+"/socket", unix.S_IFSOCK, 0))
		shell(t, root, "chattr +ia .")
		entries := int64(len(shell(t, root, "find . -mindepth 1 -printf x")))

		o := tryWipe(t, root, Plan{}).succeeded(t)
		want(t, "report", o.Report, Report{"Unlink", LevelUnlinked, VerifyFull, 0, 0, entries})
		want(t, "files in the last progress", o.last.Files, entries)
		wantEmpty(t, root)
		want(t, "the file outside", shell(t, outside, "cat file"), "keep\n")
		shell(t, root, "touch next; rm next")
	})
}

func TestExt4GetsAFreshLostAndFound(t *testing.T) {
	onEach(t, "ext4", func(t *testing.T, root string, _ testdisk.Disk) {
		shell(t, root, "rmdir lost+found; echo secret >lost+found")
		tryWipe(t, root, Plan{}).succeeded(t)
		want(t, "lost+found", shell(t, root, "stat -c '%F %a' lost+found"), "directory 700\n")
	})
}

func TestBtrfsSubvolumesAndReadOnlySnapshotsAreRemoved(t *testing.T) {
	onEach(t, "btrfs", func(t *testing.T, root string, _ testdisk.Disk) {
		testdisk.Run(t, root, "btrfs", "subvolume", "create", "volume")
		volume := testdisk.Mount(t, root+"/volume", t.TempDir(), "", unix.MS_BIND, "")
		shell(t, volume, `
			btrfs subvolume create sub; mkdir sub/d; echo secret >sub/d/f; chattr +i sub/d/f; btrfs subvolume create sub/d/nested
			btrfs subvolume snapshot -r sub frozen; btrfs subvolume create empty; btrfs property set empty ro true
			btrfs property set . ro true`)
		tryWipe(t, volume, Plan{}).succeeded(t)
		wantEmpty(t, volume)
		want(t, "subvolumes", shell(t, root, "btrfs subvolume list . | wc -l"), "1\n")
	})
}

func TestMountInsideTheVolumeStopsTheWipe(t *testing.T) {
	onEach(t, "ext4", func(t *testing.T, root string, _ testdisk.Disk) {
		volume, neighbour := bind(t, root, "mine"), bind(t, root, "theirs")
		shell(t, root, "echo keep >theirs/file; mkdir mine/inside")
		tryWipe(t, volume, Plan{Progress: func(p Progress) {
			if _, err := os.Stat(volume + "/inside/file"); err != nil {
				testdisk.Mount(t, neighbour, volume+"/inside", "", unix.MS_BIND, "")
			}
		}}).failed(t, nil, `"inside": another filesystem is mounted there`)
		want(t, "the neighbour's file", shell(t, neighbour, "cat file"), "keep\n")
	})
}

func TestUnmountedVolumeGetsNoProof(t *testing.T) {
	onEach(t, "ext4", func(t *testing.T, root string, _ testdisk.Disk) {
		tryWipeWith(t, root, Plan{}, func(v *discovery.Opened, p Plan) (Proof, error) {
			must(t, unix.Unmount(root, unix.MNT_DETACH))
			shell(t, root, "echo keep >file")
			return Wipe(t.Context(), v, p)
		}).failed(t, discovery.ErrNotMounted, "")
		want(t, "the file under the mount point", shell(t, root, "cat file"), "keep\n")
	})
}

func TestFileMadeDuringTheWipeFailsVerification(t *testing.T) {
	onEach(t, "tmpfs", func(t *testing.T, root string, _ testdisk.Disk) {
		tryWipe(t, root, Plan{Progress: func(p Progress) {
			if p.Step == StepVerifying {
				must(t, os.WriteFile(root+"/late\x1b", nil, 0o600))
			}
		}}).failed(t, ErrNotVerified, `the file "late\x1b"`)
	})
}

func TestReadOnlyFilesystemFailsWithTheFilesName(t *testing.T) {
	onEach(t, "tmpfs", func(t *testing.T, root string, _ testdisk.Disk) {
		shell(t, root, "touch secret; mount -o remount,ro .")
		tryWipe(t, root, Plan{}).failed(t, unix.EROFS, `cannot remove "secret"`)
	})
}

// An ACL that grants user 1234 everything, in the form of its attribute.
const tenantACL = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x07\x00\xd2\x04\x00\x00" +
	"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"

func spoilRoot(t *testing.T, root string) {
	t.Helper()
	for name, value := range map[string]string{
		"user.note": "secret", "user.admin": "secret", "trusted.note": "secret",
		"system.posix_acl_access": tenantACL, "system.posix_acl_default": tenantACL,
	} {
		if err := unix.Setxattr(root, name, []byte(value), 0); err != unix.EOPNOTSUPP {
			must(t, err)
		}
	}
	shell(t, root, "chown 1234:1234 .; chmod 3700 .; touch -d 2001-01-01 .; chattr +dAi .")
}

func TestTopDirectoryGoesBackToWhatTheAdminMade(t *testing.T) {
	onEach(t, everyKind, func(t *testing.T, root string, _ testdisk.Disk) {
		shell(t, root, "chown 7:8 .; chmod 2775 .; chattr +d .")
		must(t, unix.Setxattr(root, "trusted.admin", []byte("\x00\xff&="), 0))
		before := readRoot(t, root)
		stored, err := json.Marshal(before)
		must(t, err)
		var plan Plan
		must(t, json.Unmarshal(stored, &plan.Root))

		must(t, unix.Removexattr(root, "trusted.admin"))
		spoilRoot(t, root)
		tryWipe(t, root, plan).succeeded(t)
		want(t, "state", readRoot(t, root), before)
		want(t, "owner and mode", shell(t, root, "stat -c '%u:%g %a' ."), "7:8 2775\n")
		if info, err := os.Stat(root); err != nil || time.Since(info.ModTime()) > time.Hour {
			t.Errorf("the tenant's time is kept, or %v", err)
		}
	})
}

func TestLostAndFoundThatTheAdminRemovedStaysAway(t *testing.T) {
	onEach(t, "ext4", func(t *testing.T, root string, _ testdisk.Disk) {
		with := readRoot(t, root)
		shell(t, root, "rmdir lost+found")
		without := readRoot(t, root)
		tryWipe(t, root, Plan{Root: with}).succeeded(t)
		want(t, "what follows a tenant who removed it", shell(t, root, "ls -A"), "lost+found\n")
		tryWipe(t, root, Plan{Root: without}).succeeded(t)
		want(t, "what follows a tenant who made one", shell(t, root, "ls -A"), "")
		tryWipe(t, root, Plan{}).succeeded(t)
		want(t, "what follows a wipe with no record", shell(t, root, "ls -A"), "")
	})
}

func TestTopDirectoryNeverSeenUnusedBecomesLikeNew(t *testing.T) {
	onEach(t, everyKind, func(t *testing.T, root string, _ testdisk.Disk) {
		fresh := readRoot(t, root)
		spoilRoot(t, root)
		tryWipe(t, root, Plan{}).succeeded(t, NoticeRootReset)
		want(t, "state", readRoot(t, root), fresh)
	})
}

func TestSELinuxLabelIsKept(t *testing.T) {
	onEach(t, "ext4", func(t *testing.T, root string, _ testdisk.Disk) {
		must(t, unix.Setxattr(root, "security.selinux", []byte("system_u:object_r:container_file_t:s0\x00"), 0))
		labelled := readRoot(t, root)
		tryWipe(t, root, Plan{}).succeeded(t)
		want(t, "state", readRoot(t, root), labelled)
	})
}

func TestMoreAttributesThanLinuxCanListAreRemoved(t *testing.T) {
	onEach(t, "xfs btrfs", func(t *testing.T, root string, _ testdisk.Disk) {
		volume := bind(t, root, "volume")
		fresh := readRoot(t, volume)
		for i := range 1000 {
			must(t, unix.Setxattr(volume, fmt.Sprintf("user.%0200d", i), []byte("secret"), 0))
		}
		_, err := unix.Listxattr(volume, make([]byte, mib))
		want[error](t, "listxattr", err, unix.E2BIG)
		tryWipe(t, volume, Plan{}).succeeded(t)
		want(t, "state", readRoot(t, volume), fresh)
	})
}

func TestProjectOfABindMountedDirectory(t *testing.T) {
	onEach(t, "xfs", func(t *testing.T, root string, _ testdisk.Disk) {
		volume := bind(t, root, "volume")
		shell(t, volume, "chattr -p 42 +P .")
		admins := readRoot(t, volume)
		want(t, "project", admins.Project, 42)

		shell(t, volume, "xfs_io -c 'extsize 1m' .")
		tryWipe(t, volume, Plan{}).succeeded(t)
		want(t, "state with no record", readRoot(t, volume), admins)

		shell(t, volume, "chattr -p 7 -P .")
		tryWipe(t, volume, Plan{Root: admins}).succeeded(t)
		want(t, "state with a record", readRoot(t, volume), admins)
	})
}

func TestFreeSpaceOverwriteDestroysUnlinkedData(t *testing.T) {
	onEach(t, "ext4 xfs btrfs", func(t *testing.T, root string, d testdisk.Disk) {
		if strings.HasSuffix(t.Name(), "btrfs") {
			shell(t, root, "mount -o remount,nodiscard .")
		}
		volume, neighbour := bind(t, root, "mine"), bind(t, root, "theirs")
		shell(t, neighbour, "echo keep >file")
		must(t, os.WriteFile(volume+"/data", []byte(strings.Repeat(testdisk.Secret, mib/4)), 0o600))
		shell(t, volume, "sync -f .")
		tryWipe(t, volume, Plan{}).succeeded(t)
		if secretBytes(t, d) == 0 {
			t.Fatal("unlinking alone destroyed the data, so this test shows nothing")
		}

		o := tryWipe(t, volume, Plan{FreeSpace: true}).succeeded(t)
		want(t, "secret bytes", secretBytes(t, d), 0)
		want(t, "level", o.Level, LevelFreeSpaceOverwritten)
		want(t, "bytes verified", o.BytesVerified, o.BytesWiped)
		want(t, "the neighbour's file", shell(t, neighbour, "cat file; head -c 8M /dev/zero >room"), "keep\n")
		wantEmpty(t, volume)
	})
}

func TestFreeSpaceOverwriteCatchesLostWrites(t *testing.T) {
	d := testdisk.NewFaulty(t, 32*mib, testdisk.Faults{})
	testdisk.Run(t, "", "mkfs.ext4", "-q", "-b", "4096", d.Path)
	root := testdisk.Mount(t, d.Path, t.TempDir(), "ext4", 0, "")
	d.Set(testdisk.Faults{Drops: testdisk.Range{From: 20 * mib, To: 20*mib + 512}})
	tryWipe(t, root, Plan{FreeSpace: true}).failed(t, ErrNotVerified, "lost a write")
}

func TestCancelledFreeSpaceOverwriteLeavesNoFile(t *testing.T) {
	onEach(t, "ext4", func(t *testing.T, root string, _ testdisk.Disk) {
		ctx, cancel := context.WithCancel(t.Context())
		plan := Plan{FreeSpace: true, Progress: func(p Progress) {
			if p.Done > 20*mib {
				cancel()
			}
		}}
		tryWipeWith(t, root, plan, func(v *discovery.Opened, p Plan) (Proof, error) { return Wipe(ctx, v, p) }).failed(t, context.Canceled, "")
		wantEmpty(t, root)
		shell(t, root, "sync -f .; head -c 16M /dev/zero >room")
	})
}

func TestMemoryIsNotFilledAndTheLevelSaysSo(t *testing.T) {
	onEach(t, "tmpfs", func(t *testing.T, root string, _ testdisk.Disk) {
		want(t, "level", tryWipe(t, root, Plan{FreeSpace: true}).succeeded(t, NoticeFreeSpaceSkipped).Level, LevelUnlinked)
	})
}

func TestFullFilesystemIsRecycled(t *testing.T) {
	onEach(t, "ext4 xfs btrfs", func(t *testing.T, root string, _ testdisk.Disk) {
		shell(t, root, "mkdir d; touch d/small; chattr +i d/small; cat /dev/zero >d/big || true; sync -f .; cat /dev/zero >>d/big || true")
		tryWipe(t, root, Plan{}).succeeded(t)
		wantEmpty(t, root)
	})
}
