//go:build linux

package discovery

import (
	"errors"
	"os"
	"testing"
)

func TestHungEnclosureHoldsNobodyAndEndsAsLastAsked(t *testing.T) {
	bay := Bay{led: t.TempDir() + "/locate", leds: new(leds)}
	hang(t, bay.led)
	for _, on := range []bool{true, false, true, false} {
		if err := bay.Light(on); !errors.Is(err, ErrPending) {
			t.Fatalf("a hung enclosure gave %v", err)
		}
	}
	call := bay.leds.set(bay.led, "0")
	enclosure, err := os.OpenFile(bay.led, os.O_RDWR, 0)
	must(t, err)
	defer enclosure.Close()
	must(t, call.Wait())
	got := make([]byte, 8)
	n, err := enclosure.Read(got)
	must(t, err)
	want(t, "what the enclosure was told", string(got[:n]), "10")
}
