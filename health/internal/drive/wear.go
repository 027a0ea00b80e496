package drive

import (
	"math"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// The attributes that do more than count their value down from 100. What is said of
// each was found by comparing it with the statistic in public reports of real drives.
const (
	idLifeSiliconMotion = 169
	idLifeMicron        = 202
	idWearWD            = 230
	idLifeDell          = 245
)

// wornOut is the percentage at which the rated endurance is used up.
const wornOut = 100

// ataWear gives the percentage of its rated endurance that an SSD has used. The
// statistic is standard, so it overrules the attributes unless it is known to be wrong.
//
// The rule was made from, and checked on, the 23,910 SATA SSD reports of linuxhw/EnterpriseDrive (Linux Hardware
// Project, CC-BY-4.0), so it may do worse on other models. Of the 21,030 with a statistic below 255, it is more
// than 10 points from the statistic for 69, all by the exception for Micron. With the statistic hidden, that
// holds for 361, another 855 give no figure, 76 read 90% or more at a statistic below 30%, and 58 of the 355
// worn-out drives are missed.
func ataWear(attributes []fact.Attribute, statistic fact.Gauge) fact.Gauge {
	var byAttributes, byMicron fact.Gauge
	for _, a := range attributes {
		byAttributes = larger(byAttributes, attributeWear(a))
		byMicron = larger(byMicron, micronWear(a))
	}
	// SandForce drives give the highest figure however little they are worn.
	stuck := statistic.Value == math.MaxUint8 && byAttributes.Value < wornOut
	if stuck || !statistic.Known {
		return byAttributes
	}
	// Older Micron drives keep the statistic at a few percent through several lives.
	return larger(statistic, byMicron)
}

func attributeWear(a fact.Attribute) fact.Gauge {
	left := int(a.Current)
	switch micron := micronWear(a); {
	case micron.Known:
		return micron
	case !a.IsWear() && !isDellLife(a):
		return fact.Gauge{}
	case a.ID == idWearWD:
		// The value counts up on some firmware, and stays at 100 on the rest.
		return known(int(a.Raw >> 24 & 0xff))
	case countsDownInRaw(a):
		return known(wornOut - int(a.Raw))
	case left > wornOut:
		return fact.Gauge{}
	case left == 0 && !tripped(a) && !a.Named("life"):
		// The other names are also the database's guesses for drives that it does not
		// know, and some of those leave every unused value at 0.
		return fact.Gauge{}
	case left <= 1:
		// The standard has no value below 1, so most drives stop there.
		return known(wornOut)
	default:
		return known(wornOut - left)
	}
}

// micronWear reads an attribute whose raw field is the percentage used. Its value
// is the rest of 100, and wraps around below 0.
func micronWear(a fact.Attribute) fact.Gauge {
	// At 100, any raw field that ends in a zero byte would add up.
	addsUp := a.Current != wornOut && a.Current+uint8(a.Raw) == wornOut
	if a.ID != idLifeMicron || !a.IsWear() || !addsUp {
		return fact.Gauge{}
	}
	return known(int(min(a.Raw, math.MaxUint8)))
}

// isDellLife finds the attribute of Dell's firmware on drives for which the database
// has no name for it. Other makers who use the ID leave its value at 100.
func isDellLife(a fact.Attribute) bool {
	unnamed := a.Name == "" || a.Named("unknown_attribute")
	return a.ID == idLifeDell && unnamed && a.Current < wornOut
}

// countsDownInRaw finds the Phison and Silicon Motion drives whose value never moves.
func countsDownInRaw(a fact.Attribute) bool {
	percentage := a.Raw > 0 && a.Raw < wornOut
	lifeLeft := a.ID == idLifeSiliconMotion || a.ID == fact.IDLifeLeft
	return percentage && a.Current == wornOut && lifeLeft
}
