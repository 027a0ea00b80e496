package cleaner

import (
	"testing"

	"github.com/diskwarden/diskwarden/cleaner/internal/nvme"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/discovery/nvmeadmin"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// formatter is a drive whose Format NVM runs a function.
type formatter struct {
	fna    byte
	format func()
}

func (formatter) Namespace() (uint32, error) { return 1, nil }

func (f formatter) Admin(c nvmeadmin.Command) error {
	switch {
	case c.Opcode == 0x80:
		f.format()
	case c.Dword10 == 1:
		c.Data[256], c.Data[524] = 2, f.fna
	}
	return nil
}

func TestFormatIsVerifiedLikeAnyOtherWipe(t *testing.T) {
	const crypto = 4
	format := func(t *testing.T, fna byte, effect string, leaving bool) (outcome, testdisk.Disk) {
		d := testdisk.New(t, 4*mib).Filled(t)
		drive := formatter{fna, func() { shell(t, "", effect+" bs=1M count=4 conv=notrunc of="+d.Image) }}
		return tryWipeWith(t, d.Path, Plan{Settings: Settings{Method: MethodNVMeFormat, Leaving: leaving}}, func(v *discovery.Opened, p Plan) (Proof, error) {
			return wipe(t.Context(), v, p, func(*discovery.Opened) (nvme.Transport, error) { return drive, nil })
		}), d
	}
	t.Run("zeros", func(t *testing.T) {
		o, d := format(t, 0, "dd if=/dev/zero", false)
		want(t, "report", o.succeeded(t).Report, Report{"NVMeFormat", LevelClear, VerifyFull, d.Size, d.Size, 0})
	})
	t.Run("a disk that leaves is written too, unless it was purged", func(t *testing.T) {
		for fna, method := range map[byte]string{0: "NVMeFormat+Write", crypto: "NVMeFormat"} {
			o, _ := format(t, fna, "dd if=/dev/zero", true)
			want(t, "method", o.succeeded(t).Method, method)
		}
	})
	t.Run("noise after a crypto erase", func(t *testing.T) {
		o, d := format(t, crypto, "dd if=/dev/urandom", false)
		want(t, "report", o.succeeded(t, NoticeFellBack).Report, Report{"NVMeFormat+Unmap", LevelPurge, VerifyFull, d.Size, d.Size, 0})
		wantZeros(t, d)
	})
	t.Run("firmware that does nothing", func(t *testing.T) {
		o, _ := format(t, crypto, "true", false)
		o.failed(t, ErrNotVerified, "marker")
	})
}

func TestNVMeMethodsAreRefusedBeforeAnyWrite(t *testing.T) {
	d, first := partitioned(t)
	for _, method := range []Method{MethodNVMeFormat, MethodNVMeSanitize} {
		plan := Plan{Settings: Settings{Method: method}}
		tryWipe(t, first, plan).failed(t, nvme.ErrRefused, "is a partition")
		tryWipe(t, d.Path, plan).failed(t, nvme.ErrRefused, "is not an NVMe namespace; set wipe.method")
	}
	want(t, "data left", secretBytes(t, d), d.Size)
}
