package kmsg

import (
	"testing"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

func TestLinesThatTellOfAFilesystemsTrouble(t *testing.T) {
	for want, lines := range map[fact.Trouble][]string{
		fact.Shutdown: {
			"EXT4-fs (dm-0): shut down requested (2)",
			"XFS (dm-0): Please unmount the filesystem and rectify the problem(s)",
			"XFS (dm-0): Please unmount the filesystem and rectify the problem(s).",
		},
		fact.ReadOnly: {
			"EXT4-fs (dm-0): Remounting filesystem read-only",
			"BTRFS info (device dm-0): forced readonly",
			"BTRFS info (device dm-0: state EA): forced readonly",
			"BTRFS info (device dm-0 state EA): forced readonly",
		},
		fact.Corrupt: {
			"XFS (dm-0): Corruption detected. Unmount and run xfs_repair",
			"XFS (dm-0): Corruption detected! Free inode 0x83 has blocks allocated!",
			"XFS (dm-0): Metadata CRC error detected at xfs_agi_read_verify+0xa0/0x110 [xfs], xfs_agi block 0x2 ",
			"XFS (dm-0): Unmount and run xfs_repair",
			"BTRFS critical (device dm-0): corrupt leaf: root=5 block=30408704 slot=3, bad key order",
			"BTRFS warning (device dm-0): checksum verify failed on logical 30408704 mirror 1 wanted 0x1 found 0x2 level 0",
		},
		0: {
			"EXT4-fs (dm-0): re-mounted cfef300d-318c-43e7-83cd-cbb837fbe745 ro.",
			"XFS (dm-0): Torn write (CRC failure) detected at log block 0x2. Truncating head block from 0x8.",
			"XFS (dm-0): Unmounting Filesystem",
			"XFS (dm-1): Unmount and run xfs_repair",
			"EXT4-fs warning (device dm-0): comm XFS (dm-0): Unmount and run xfs_repair",
		},
	} {
		for _, line := range lines {
			if l := logOf(line); l.Troubles(0, "dm-0") != want || l.Troubles(1, "dm-0") != 0 {
				t.Errorf("%q gave %d, want %d", line, l.Troubles(0, "dm-0"), want)
			}
		}
	}
}

func TestOnlyANewMountEndsATrouble(t *testing.T) {
	for line, ends := range map[string]bool{
		"EXT4-fs (sda1): mounted filesystem with ordered data mode. Quota mode: none.":             true,
		"XFS (sda1): Mounting V5 Filesystem 4dcba329-cb5c-43e3-bd80-2689bafb7548":                  true,
		"BTRFS info (device sda1): first mount of filesystem 62faa56c-0b8c-4e42-afcb-c2c6fa37fb28": true,
		"BTRFS info (device sda1): using free space tree":                                          true,
		"BTRFS info (device sda1: state EMA): using free space tree":                               false,
		"EXT4-fs (sda1): re-mounted. Quota mode: none.":                                            false,
		"EXT4-fs (sda1): unmounting filesystem.":                                                   false,
		"XFS (sda2): Mounting V5 Filesystem":                                                       false,
	} {
		if ended := logOf("EXT4-fs (sda1): Remounting filesystem read-only", line).Troubles(0, "sda1") == 0; ended != ends {
			t.Errorf("%q ends it: %t, want %t", line, ended, ends)
		}
	}
}

func TestBtrfsIsNotBlamedForWhatAMemberHeldBefore(t *testing.T) {
	l := logOf("EXT4-fs (dm-1): Remounting filesystem read-only", "BTRFS info (device dm-0): using free space tree")
	if found := l.Troubles(0, "dm-0", "dm-1"); found != 0 {
		t.Errorf("it has the troubles %d", found)
	}
}
