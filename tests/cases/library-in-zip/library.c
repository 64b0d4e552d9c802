/* No data and no imports, so that loading it takes no relocation. */
static void zipped_hot(void)
{
    for (volatile unsigned i = 0; i < 1000000; i++)
        ;
}

void zipped_entry(void)
{
    zipped_hot();
}
