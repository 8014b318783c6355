"""The one drawing path: a `Diagram` is laid out as a `Scene`, which is painted as pixels or as SVG."""
