/* Writes a file in each step, and closes neither its dataspace nor its property list. HDF5 reuses the blocks of what is
 * closed, so it calls the allocator under other lines than those two.
 */
#include <hdf5.h>

static double values[64];

__attribute__((noipa)) static void save(hsize_t length) {
    hid_t file = H5Fcreate("values.h5", H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t shape = H5Screate_simple(1, &length, NULL);
    hid_t layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(layout, 1, &length);
    hid_t set = H5Dcreate2(file, "values", H5T_NATIVE_DOUBLE, shape, H5P_DEFAULT, layout, H5P_DEFAULT);
    H5Dwrite(set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
    H5Dclose(set);
    H5Fclose(file);
}

int main(void) {
    H5open();
    for (int step = 0; step < 300; step++)
        save(64);
    return 0;
}
