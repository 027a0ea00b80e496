package nvme

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/anatol/smart.go"

	"github.com/diskwarden/diskwarden/discovery/nvmeadmin"
)

// scripted answers as namespace 1 of a drive. Its Identify data is laid out by
// smart.go, a second reading of the specification.
type scripted struct {
	controller        smart.NvmeIdentController
	namespace         smart.NvmeIdentNamespace
	active, allocated []uint32
	// logs are the first bytes of successive Sanitize Status pages.
	logs []string
	// erases has opcode, namespace and dword 10 of each destructive command.
	erases []string
}

func (*scripted) Namespace() (uint32, error) { return 1, nil }

func (s *scripted) Admin(c nvmeadmin.Command) (err error) {
	switch [2]uint32{uint32(c.Opcode), c.Dword10} {
	case [2]uint32{0x06, 0x00}:
		_, err = binary.Encode(c.Data, binary.LittleEndian, &s.namespace)
	case [2]uint32{0x06, 0x01}:
		_, err = binary.Encode(c.Data, binary.LittleEndian, &s.controller)
	case [2]uint32{0x06, 0x02}:
		_, err = binary.Encode(c.Data, binary.LittleEndian, s.active)
	case [2]uint32{0x06, 0x10}:
		_, err = binary.Encode(c.Data, binary.LittleEndian, s.allocated)
	case [2]uint32{0x02, 0x007f0081}:
		if len(s.logs) > 0 {
			copy(c.Data, s.logs[0])
			s.logs = s.logs[1:]
		}
	default:
		s.erases = append(s.erases, fmt.Sprintf("%#x %d %#x", c.Opcode, c.Namespace, c.Dword10))
	}
	return err
}

type controller = smart.NvmeIdentController

func TestFormat(t *testing.T) {
	one, two := []uint32{1}, []uint32{1, 2}
	for name, c := range map[string]struct {
		drive         scripted
		sent, refusal string
		purges        bool
	}{
		"user data erase":              {drive: scripted{controller: controller{Oacs: 2}, active: two}, sent: "0x80 1 0x200"},
		"crypto erase":                 {drive: scripted{controller: controller{Oacs: 2, Fna: 4}}, sent: "0x80 1 0x400", purges: true},
		"keeps format 35 and its PI":   {drive: scripted{controller: controller{Oacs: 2}, namespace: smart.NvmeIdentNamespace{Flbas: 0x53, Dps: 0x9}}, sent: "0x80 1 0x2333"},
		"drive-wide, but alone":        {drive: scripted{controller: controller{Oacs: 2, Fna: 3}, active: one}, sent: "0x80 1 0x200"},
		"two ports, one namespace":     {drive: scripted{controller: controller{Oacs: 2, Fna: 1, Cmic: 2, Nn: 1}, active: one}, sent: "0x80 1 0x200"},
		"unsupported":                  {refusal: "no Format"},
		"formats all":                  {drive: scripted{controller: controller{Oacs: 2, Fna: 1}, active: two}, refusal: "namespace 2"},
		"erases all":                   {drive: scripted{controller: controller{Oacs: 2, Fna: 2}, active: two}, refusal: "namespace 2"},
		"detached neighbour":           {drive: scripted{controller: controller{Oacs: 0xa, Fna: 2}, active: one, allocated: two}, refusal: "namespace 2"},
		"neighbours on the other port": {drive: scripted{controller: controller{Oacs: 2, Fna: 1, Cmic: 2, Nn: 4}, active: one}, refusal: "other controllers"},
		"empty list":                   {drive: scripted{controller: controller{Oacs: 2, Fna: 1}}, refusal: "cannot be trusted"},
	} {
		t.Run(name, func(t *testing.T) {
			erase, err := Format(&c.drive)
			if err == nil {
				err = erase.Run(t.Context(), nil)
			}
			check(t, &c.drive, err, c.sent, c.refusal)
			if erase.Purges != c.purges || errors.Is(err, ErrRefused) != (c.refusal != "") {
				t.Errorf("purges is %v and the error %v", erase.Purges, err)
			}
		})
	}
}

func check(t *testing.T, drive *scripted, err error, sent, fault string) {
	t.Helper()
	if got := strings.Join(drive.erases, ", "); got != sent {
		t.Errorf("sent %q, want %q", got, sent)
	}
	if (err == nil) != (fault == "") || err != nil && !strings.Contains(err.Error(), fault) {
		t.Errorf("error is %v, want %q", err, fault)
	}
}

const (
	never    = "\xff\xff\x00\x00\x00"
	halfway  = "\x00\x80\x02\x00\x0a"
	finished = "\xff\xff\x01\x01\x0a"
	failed   = "\xff\xff\x03\x00\x0a"
)

func TestSanitize(t *testing.T) {
	for name, c := range map[string]struct {
		can         uint32
		others      []uint32
		logs        []string
		sent, fault string
		progress    []float64
	}{
		"block erase":           {can: 7, logs: []string{never, halfway, finished}, sent: "0x84 0 0xa", progress: []float64{0.5}},
		"crypto erase":          {can: 5, logs: []string{never, "\xff\xff\x04\x00\x0c"}, sent: "0x84 0 0xc"},
		"overwrite":             {can: 4, logs: []string{never, "\xff\xff\x01\x00\x1b"}, sent: "0x84 0 0x1b"},
		"waits out an old one":  {can: 2, logs: []string{halfway, halfway, finished, finished}, sent: "0x84 0 0xa"},
		"leaves failure mode":   {can: 2, logs: []string{failed, finished}, sent: "0x84 0 0x1, 0x84 0 0xa"},
		"fails":                 {can: 2, logs: []string{never, failed}, sent: "0x84 0 0xa", fault: "status 3"},
		"never starts":          {can: 2, logs: []string{never, never}, sent: "0x84 0 0xa", fault: "status 0"},
		"reports on an old one": {can: 1, logs: []string{finished, finished}, sent: "0x84 0 0xc", fault: "another sanitize"},
		"unsupported":           {fault: "no Sanitize"},
		"has a neighbour":       {can: 7, others: []uint32{9}, logs: []string{failed}, fault: "namespace 9"},
	} {
		t.Run(name, func(t *testing.T) {
			drive := &scripted{controller: controller{Sanicap: c.can}, active: append([]uint32{1}, c.others...), logs: c.logs}
			var progress []float64
			erase, err := Sanitize(t.Context(), drive, 0)
			if err == nil {
				err = erase.Run(t.Context(), func(f float64) { progress = append(progress, f) })
			}
			check(t, drive, err, c.sent, c.fault)
			if !slices.Equal(progress, c.progress) {
				t.Errorf("progress is %v, want %v", progress, c.progress)
			}
		})
	}
}

func TestCancelledEraseIsNotSent(t *testing.T) {
	drive := &scripted{controller: controller{Oacs: 2}}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	erase, err := Format(drive)
	if err == nil {
		err = erase.Run(ctx, nil)
	}
	check(t, drive, err, "", "canceled")
}

// Whatever the firmware answers, a command that reaches another namespace is refused.
func FuzzIdentify(f *testing.F) {
	f.Add(uint16(0xa), uint8(3), uint8(0), uint32(2), uint32(1), uint32(0), "\x00\x00\x01")
	f.Add(uint16(2), uint8(1), uint8(2), uint32(1), uint32(1), uint32(2), "\xff\xff\x02")
	f.Fuzz(func(t *testing.T, oacs uint16, fna, cmic uint8, sanicap, first, second uint32, log string) {
		list := []uint32{first, second}
		d := &scripted{controller: controller{Oacs: oacs, Fna: fna, Cmic: cmic, Sanicap: sanicap}, active: list, allocated: list, logs: []string{log}}
		alone := first == 1 && second <= 1
		if _, err := Format(d); err == nil && fna&3 != 0 && !alone {
			t.Errorf("a Format with FNA %#x is allowed beside the namespaces %v", fna, list)
		}
		if _, err := Sanitize(t.Context(), d, 0); err == nil && !alone {
			t.Errorf("a Sanitize is allowed beside the namespaces %v", list)
		}
	})
}
