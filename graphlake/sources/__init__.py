"""Finding the files that a lake is built from.

A *source* is a folder, a file or an archive that the lake follows. A *scan* lists the sources, and each format's
`Finder` claims its files. *Reconciling* compares the scan with each collection's `Catalog`, which records the file that
holds each graph, and so decides what the next ingest reads.
"""
