package cleaner

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func dirIoctl[T any](t *testing.T, dir string, request uintptr, arg *T) {
	t.Helper()
	f, err := os.Open(dir)
	must(t, err)
	defer f.Close()
	switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(arg))); errno {
	case 0:
	case unix.EOPNOTSUPP:
		testdisk.Lacks(t, "a kernel with fscrypt")
	default:
		t.Fatal(errno)
	}
}

// encrypt gives dir an fscrypt policy. lock takes its key away.
func encrypt(t *testing.T, root, dir string) (lock func()) {
	t.Helper()
	key := struct {
		unix.FscryptAddKeyArg
		raw [64]byte
	}{}
	key.Key_spec.Type, key.Raw_size = unix.FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER, uint32(len(key.raw))
	dirIoctl(t, root, unix.FS_IOC_ADD_ENCRYPTION_KEY, &key)
	dirIoctl(t, dir, unix.FS_IOC_SET_ENCRYPTION_POLICY, &unix.FscryptPolicyV2{
		Version: unix.FSCRYPT_POLICY_V2, Master_key_identifier: [16]uint8(key.Key_spec.U[:16]),
		Contents_encryption_mode: unix.FSCRYPT_MODE_AES_256_XTS, Filenames_encryption_mode: unix.FSCRYPT_MODE_AES_256_CTS,
	})
	return func() {
		dirIoctl(t, root, unix.FS_IOC_REMOVE_ENCRYPTION_KEY, &unix.FscryptRemoveKeyArg{Key_spec: key.Key_spec})
	}
}

func TestEncryptedTreeIsRemovedWithoutItsKey(t *testing.T) {
	root, _ := testdisk.Filesystem(t, "ext4", 32*mib, "", "-O", "encrypt", "-b", "4096")
	shell(t, root, "mkdir vault")
	lock := encrypt(t, root, root+"/vault")
	shell(t, root, "mkdir -p vault/a/b; echo secret >vault/a/b/file; ln -s b vault/a/link")
	lock()
	tryWipe(t, root, Plan{}).succeeded(t)
	wantEmpty(t, root)
}

func TestTenantsPolicyOnTheTopDirectoryHoldsTheVolume(t *testing.T) {
	root, _ := testdisk.Filesystem(t, "ext4", 32*mib, "", "-O", "encrypt", "-b", "4096")
	volume := bind(t, root, "volume")
	plain := readRoot(t, volume)
	encrypt(t, root, volume)
	tryWipe(t, volume, Plan{Root: plain}).failed(t, nil, "make the directory anew")
	tryWipe(t, volume, Plan{Root: readRoot(t, volume)}).succeeded(t)
}
