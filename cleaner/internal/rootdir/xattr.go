package rootdir

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner/internal/inode"
	"github.com/diskwarden/diskwarden/discovery"
)

// xattrMax is the kernel's limit on a value and on a list of names, and ours
// on a whole record.
const xattrMax = 64 << 10

// unmanaged attributes are kept by the kernel, or are other names for an ACL.
func unmanaged(name string) bool {
	if strings.HasPrefix(name, "system.") {
		return !strings.HasPrefix(name, "system.posix_acl_")
	}
	return name == "security.ima" || name == "security.evm" || strings.HasPrefix(name, "trusted.SGI_ACL_")
}

// isLabel tells the labels of security modules, which cannot be left out.
func isLabel(name string) bool {
	return name == "security.selinux" || strings.HasPrefix(name, "security.SMACK64")
}

func listXattrs(dir int, buf []byte) ([]string, error) {
	n, err := unix.Flistxattr(dir, buf)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list extended attributes: %w", err)
	}
	return slices.DeleteFunc(strings.FieldsFunc(string(buf[:n]), func(r rune) bool { return r == 0 }), unmanaged), nil
}

func readXattrs(dir int) (string, error) {
	buf := make([]byte, xattrMax)
	names, err := listXattrs(dir, buf)
	if err != nil {
		return "", err
	}
	values, size := url.Values{}, 0
	for _, name := range names {
		n, err := unix.Fgetxattr(dir, name, buf)
		if err != nil {
			return "", xattrError(name, err)
		}
		size += len(name) + n
		if size > xattrMax {
			return "", fmt.Errorf("its extended attributes exceed %d bytes; remove some with setfattr -x", xattrMax)
		}
		values.Set(name, string(buf[:n]))
	}
	return values.Encode(), nil
}

func restoreXattrs(dir int, recorded string) error {
	want, err := url.ParseQuery(recorded)
	if err != nil {
		return fmt.Errorf("the record of its extended attributes is damaged: %w", err)
	}
	buf := make([]byte, xattrMax)
	names, err := listXattrs(dir, buf)
	for errors.Is(err, unix.E2BIG) {
		if err := thinOut(dir, want); err != nil {
			return err
		}
		names, err = listXattrs(dir, buf)
	}
	if err != nil {
		return err
	}
	if err := removeXattrs(dir, slices.DeleteFunc(names, want.Has)); err != nil {
		return err
	}
	for name := range want {
		if n, err := unix.Fgetxattr(dir, name, buf); err == nil && string(buf[:n]) == want.Get(name) {
			continue
		}
		// A filesystem mounted with context= has one label that cannot be set.
		if err := unix.Fsetxattr(dir, name, []byte(want.Get(name)), 0); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return xattrError(name, err)
		}
	}
	return nil
}

// thinOut removes some attributes of a directory that has too many to list.
func thinOut(dir int, want url.Values) error {
	names, err := inode.SomeXattrs(dir)
	names = slices.DeleteFunc(names, func(name string) bool { return want.Has(name) || unmanaged(name) || isLabel(name) })
	if err == nil && len(names) == 0 {
		err = unix.E2BIG
	}
	if err != nil {
		return fmt.Errorf("it has more extended attributes than Linux can list; make the directory anew and mount it again: %w", err)
	}
	for _, name := range names {
		// ENODATA is a failure here, or the same names would come back for ever.
		if err := unix.Fremovexattr(dir, name); err != nil {
			return xattrError(name, err)
		}
	}
	return nil
}

func removeXattrs(dir int, names []string) error {
	for _, name := range slices.DeleteFunc(names, isLabel) {
		if err := unix.Fremovexattr(dir, name); err != nil && !errors.Is(err, unix.ENODATA) {
			return xattrError(name, err)
		}
	}
	return nil
}

func xattrError(name string, err error) error {
	return fmt.Errorf(`extended attribute "%s": %w`, discovery.Printable(name), err)
}
